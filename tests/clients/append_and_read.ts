// Appends a record and reads it back, through types that openapi-typescript generated.

import assert from "node:assert/strict";
import createClient from "openapi-fetch";
import type { components, paths } from "./whitewater.js";

const client = createClient<paths>({
  baseUrl: process.env.WHITEWATER_ENDPOINTS?.split(",")[0],
  headers: { Authorization: `Bearer ${process.env.WHITEWATER_API_KEY}` },
});

const setup = await client.POST("/v1/admin/commands", {
  body: {
    commands: [
      { command: "create_domain", name: "typescript" },
      { command: "create_feed", name: "typescript.orders", encrypted: false },
      { command: "create_writer", name: "typescript.till", feed: "typescript.orders" },
      { command: "open_writer_session", writer: "typescript.till" },
    ],
  },
});
assert.ok(setup.data, JSON.stringify(setup.error));

const receipt = await client.POST("/v1/writers/append", {
  body: {
    request_id: crypto.randomUUID(),
    writer: "typescript.till",
    session_epoch: 1,
    key_base64: btoa("o1"),
    payload_base64: btoa("two pears"),
    metadata_base64: {},
    use_compression: false,
  },
});
assert.ok(receipt.data, JSON.stringify(receipt.error));

const page = await client.GET("/v1/feeds/records", { params: { query: { feed: "typescript.orders" } } });
assert.ok(page.data, JSON.stringify(page.error));
const records: components["schemas"]["Record"][] = page.data;
assert.deepEqual(
  records.map((record) => [record.cursor, atob(record.payload_base64)]),
  [[receipt.data.cursor, "two pears"]],
);
console.log("TypeScript appended a record and read it back.");
