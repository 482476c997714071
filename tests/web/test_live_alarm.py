"""End-to-end delivery of an alarm, from submitted cases to email and a webhook."""

import re
from datetime import date

from monitoring.domain.settings import Settings
from monitoring.domain.workspace import SETTINGS_FILE, Workspace
from monitoring.pipeline.runner import run_pipeline
from monitoring.store.database import Store
from tests.commands import run_cli
from tests.web.factories import LEAD_HOSPITAL, SETTINGS


def test_alarm_is_delivered_once_after_outage_without_patient_data(
    portal, mailbox, webhook, monkeypatch
):
    monkeypatch.setenv("RISKWATCH_PORTAL_URL", "http://127.0.0.1:8123")
    root = portal.store.workspace.root
    routes = {"leads": {LEAD_HOSPITAL: [mailbox.get_route_url("lead"), webhook.get_route_url()]}}
    Settings.from_dict(SETTINGS | {"alerts": routes}, "test").write_file(root / SETTINGS_FILE, "")

    def run_alerts_command(*arguments):
        return run_cli("alerts", *arguments, "-w", root).stdout

    mailbox.stop()
    run_pipeline(Store(Workspace.open(root)), date(2018, 7, 2), reports=False)
    incident = portal.find_incident("worse-outcomes", LEAD_HOSPITAL)
    assert (len(mailbox.received_messages), len(webhook.received_messages)) == (0, 2)
    mailbox.start()
    assert "Sent: 2" in run_alerts_command("deliver")
    assert "Sent: 0" in run_alerts_command("deliver")
    assert (len(mailbox.received_messages), len(webhook.received_messages)) == (2, 2)
    assert "To lead (alarm): delivered" in run_alerts_command("show", incident.id.lower())

    texts = [payload["title"] + payload["message"] for payload in webhook.received_messages]
    texts += [
        mail["Subject"] + mail.get_body(["plain", "html"]).get_content()
        for mail in mailbox.received_messages
    ]
    assert sum(f"http://127.0.0.1:8123/incidents/{incident.id}" in text for text in texts) == 2
    for text in texts:
        assert "op-" not in text  # no operation id
        assert set(re.findall(r"\d{4}-\d\d-\d\d", text)) == {"2018-07-02"}  # no operation date
        assert "zebra" not in text.lower()

    run_alerts_command("resolve", incident.id, "--note", "Reviewed.", "--by", "olive")
    assert incident.id not in run_alerts_command("list")
    assert incident.id in run_alerts_command("list", "--all")
