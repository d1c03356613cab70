// For each line "connect URL", connects and prints the result of SELECT 1.
import { createInterface } from "node:readline";
import pg from "pg";

for await (const line of createInterface(process.stdin)) {
  const client = new pg.Client(line.split(" ")[1]);
  await client.connect();
  const { rows } = await client.query("SELECT 1 AS one");
  await client.end();
  console.log(`${rows[0].one}`);
}
