from tests.notification_servers import mailbox, webhook

__all__ = ["mailbox", "webhook"]
