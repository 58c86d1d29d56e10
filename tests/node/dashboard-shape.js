// Type-checks a dashboard against @grafana/schema, which has types but no JSON Schema.
import { spawnSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { script } from "./script.js";

await script((dashboard) => {
  const folder = mkdtempSync("node_modules/dashboard-");
  try {
    writeFileSync(
      `${folder}/check.ts`,
      `import type { Dashboard } from "@grafana/schema";
      // JSON spells an enum's member as its string.
      type Plain<T> = T extends string ? \`\${T}\` : T extends object ? { [K in keyof T]: Plain<T[K]> } : T;
      export const dashboard: Plain<Dashboard> = ${JSON.stringify(dashboard, null, 1)};`,
    );
    const flags = ["--noEmit", "--strict", "--skipLibCheck", "--module", "preserve"];
    const command = ["node_modules/typescript/bin/tsc", ...flags, `${folder}/check.ts`];
    const { status, stdout, stderr } = spawnSync(process.execPath, command, { encoding: "utf8" });
    return { status, said: stdout + stderr };
  } finally {
    rmSync(folder, { recursive: true });
  }
});
