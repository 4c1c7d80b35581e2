"""Reads OTLP requests, one per line, validates them against the official protobuf definitions, and writes their log to argv[1]."""

import sys

from google.protobuf import json_format
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

lines_by_seq, checkpoint = {}, None
for request_json in sys.stdin.buffer:
    wire_bytes = json_format.Parse(request_json.decode(), ExportLogsServiceRequest()).SerializeToString()
    for record in ExportLogsServiceRequest.FromString(wire_bytes).resource_logs[0].scope_logs[0].log_records:
        if record.event_name == "aegis.checkpoint":
            checkpoint = record.body.string_value
        else:
            seq = next(attribute.value.int_value for attribute in record.attributes if attribute.key == "aegis.seq")
            lines_by_seq[seq] = record.body.string_value

with open(sys.argv[1], "w", encoding="utf-8") as log:
    log.writelines(lines_by_seq[seq] + "\n" for seq in sorted(lines_by_seq))
with open(sys.argv[1] + ".checkpoint", "w", encoding="utf-8") as file:
    file.write(checkpoint)
