// Usage: node scripts/structure/index.js [ROOT]
// Prints the import cycles and boundary violations in the source of the checkout at ROOT, and exits with 1 if there are any.
import path from "node:path";
import { findBoundaryViolations } from "./boundaries.js";
import { findImportCycles, formatCycle, readWorkspace } from "./cycles.js";

const rootDirectory = process.argv[2] ?? path.join(import.meta.dirname, "../..");
const cycles = findImportCycles(rootDirectory);
const violations = findBoundaryViolations(readWorkspace(rootDirectory));

for (const message of [...cycles.map(formatCycle), ...violations]) console.log(message);
console.log(`import cycles: ${cycles.length}, boundary violations: ${violations.length}`);
process.exitCode = cycles.length + violations.length > 0 ? 1 : 0;
