// The other end of `run` in tests/support/node.py: JSON in on stdin, JSON out on stdout.
import { json } from "node:stream/consumers";

export async function script(main) {
  // What a library prints must not land in the result.
  console.log = console.info = console.debug = console.error;
  const result = await main(await json(process.stdin));
  // Exit without waiting for the libraries' idle sockets.
  process.stdout.write(JSON.stringify(result ?? null), () => process.exit(0));
}
