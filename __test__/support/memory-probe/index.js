// A plugin whose RPC method `memory-probe.measure` collects garbage and reports the gateway's process id and memory usage.
import v8 from "node:v8";
import vm from "node:vm";

export default {
  id: "memory-probe",
  register(api) {
    api.registerGatewayMethod("memory-probe.measure", ({ respond }) => {
      v8.setFlagsFromString("--expose-gc");
      vm.runInNewContext("gc")();
      respond(true, { pid: process.pid, ...process.memoryUsage() });
    });
  },
};
