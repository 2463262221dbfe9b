// Takes the Node.js SDK through what conform serve offers, and what it refuses.
import assert from "node:assert/strict";
import couchbase from "couchbase";

const { COUCHBASE_URL, CB_USERNAME, CB_PASSWORD } = process.env;
const cluster = await couchbase.connect(COUCHBASE_URL, { username: CB_USERNAME, password: CB_PASSWORD });
const buckets = cluster.buckets();

await buckets.createBucket({ name: "node", ramQuotaMB: 128, numReplicas: 0 });
const all = await buckets.getAllBuckets();
assert.equal(all.find((bucket) => bucket.name === "ephemeral").evictionPolicy, "noEviction");
assert.equal((await buckets.getBucket("node")).ramQuotaMB, 128);
await buckets.dropBucket("node");

const bucket = cluster.bucket("default");
await bucket.collections().createCollection("node", "_default");
assert.ok((await bucket.collections().getAllScopes()).some((scope) => scope.collections.some(({ name }) => name === "node")));

const documents = bucket.collection("node");
const expiry = async () => (await documents.get("k", { withExpiry: true })).expiryTime;
await documents.upsert("k", { n: 1 }, { expiry: 3600 });
const before = await expiry();
await documents.upsert("k", { n: 2 }, { preserveExpiry: true });
assert.ok(before > 0 && before === (await expiry()));
await documents.replace("k", { n: 3 }, { durabilityPersistTo: 1 });
assert.equal((await documents.exists("k")).exists, true);
await documents.unlock("k", (await documents.getAndLock("k", 10)).cas);

const refused = {
  flush: () => buckets.flushBucket("default"),
  user: () => cluster.users().upsertUser({ username: "u", password: "password", roles: ["ro_admin"] }),
  mutateIn: () => documents.mutateIn("k", [couchbase.MutateInSpec.upsert("m", 1)]),
  counter: () => documents.binary().increment("c", 1, { initial: 1 }),
  append: () => documents.binary().append("k", "x"),
  query: () => cluster.query("SELECT 1"),
};
for (const [name, call] of Object.entries(refused)) {
  await assert.rejects(call, (error) => {
    console.log(`${name}: ${error.message}`);
    return !/timeout|cancel|bucket not found/.test(error.message);
  }, name);
}

await documents.remove("k");
await assert.rejects(documents.get("k"), couchbase.DocumentNotFoundError);
await cluster.close();
