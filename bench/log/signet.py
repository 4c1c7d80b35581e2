"""Prints the CPU ms that Signet spends on one entry. Usage: signet.py append|verify DIR EVENT_FILE COUNT"""

import hashlib
import json
import sys
import tempfile
import time

import signet_auth as signet

KEY_PAIR = signet.generate_keypair()


def append_entry(directory, event):
    result_json = json.dumps(event["result"], sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    digest = "sha256:" + hashlib.sha256(result_json.encode()).hexdigest()
    action = signet.Action(event["toolName"], params=event["params"], response_hash=digest)
    signet.audit_append(directory, signet.sign(KEY_PAIR.secret_key, action, "main"))


def measure_cpu_ms(operation):
    start_time = time.process_time()
    operation()
    return (time.process_time() - start_time) * 1000


def verify_log(directory, entry_count):
    assert signet.audit_verify_chain(directory).total_records == entry_count
    assert signet.audit_verify_signatures(directory, trusted_agent_keys=[KEY_PAIR.public_key]).valid == entry_count


with open(sys.argv[3], encoding="utf-8") as file:
    event = json.load(file)
directory, entry_count = tempfile.mkdtemp(dir=sys.argv[2]), int(sys.argv[4])
append_ms = measure_cpu_ms(lambda: [append_entry(directory, event) for _ in range(entry_count)])
print((append_ms if sys.argv[1] == "append" else measure_cpu_ms(lambda: verify_log(directory, entry_count))) / entry_count)
