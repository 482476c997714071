"""The portal: server-rendered pages for operators, hospital leads and on-call staff."""
