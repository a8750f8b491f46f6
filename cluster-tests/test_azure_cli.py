"""`az storage queue` and `az storage message` against `make run`."""

import json
import subprocess
import sys

from harness.cluster import ENVIRONMENT, ROOT

AZ = ROOT / "target/python/azure-cli/bin/python"


def test_queue_and_message_commands(dev, tmp_path):
    (tmp_path / "versionCheck.json").write_text('{"versions": {}}')
    environment = ENVIRONMENT | {
        "AZURE_CONFIG_DIR": str(tmp_path),
        "AZURE_CORE_COLLECT_TELEMETRY": "false",
        "AZURE_STORAGE_CONNECTION_STRING": dev.connection_string,
    }

    def az(words, *more):
        command = [AZ, "-m", "azure.cli", "storage", *words.split(), *more]
        output = subprocess.check_output(command, env=environment, stderr=sys.stderr, timeout=180)
        return json.loads(output or "null")

    assert az("queue create -n from-az --metadata Team=blue") == {"created": True}
    assert az("queue exists -n from-az") == {"exists": True}
    assert az("queue metadata show -n from-az") == {"Team": "blue"}
    az("queue metadata update -n from-az --metadata Team=red")
    listed = az("queue list --prefix from-az --include-metadata")
    assert [(it["name"], it["metadata"]) for it in listed] == [("from-az", {"Team": "red"})]

    az("message put -q from-az --content", "<first> & co")
    az("message put -q from-az --content second --time-to-live -1")
    [message] = az("message get -q from-az")
    assert (message["content"], message["dequeueCount"]) == ("<first> & co", 1)
    target = f"-q from-az --id {message['id']} --pop-receipt"
    updated = az(f"message update {target} {message['popReceipt']} --content changed")
    peeked = az("message peek -q from-az --num-messages 32")
    assert [it["content"] for it in peeked] == ["changed", "second"]
    az(f"message delete {target} {updated['popReceipt']}")
    assert [it["content"] for it in az("message peek -q from-az --num-messages 32")] == ["second"]
    az("message clear -q from-az")
    assert az("message peek -q from-az") == []

    assert az("queue delete -n from-az") == {"deleted": True}
    assert az("queue exists -n from-az") == {"exists": False}
