// The SDK's default validator compiles schemas with `new Function`, which `openclaw security audit` rates critical.
// Its other validator interprets them.
export { CfWorkerJsonSchemaValidator as DefaultJsonSchemaValidator } from "@modelcontextprotocol/server/validators/cf-worker";
export { default as process } from "node:process";
