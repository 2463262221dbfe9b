// Uses the server at NATS_URL as an application would. It exits with 1 if anything is amiss.
import assert from "node:assert/strict";
import { jetstream, jetstreamManager } from "@nats-io/jetstream";
import { connect } from "@nats-io/transport-node";

const connection = await connect({ servers: process.env.NATS_URL, user: "user", pass: "secret" });
const manager = await jetstreamManager(connection);
const js = jetstream(connection);

// take acks so many messages, and returns their sequences.
async function take(messages, count, acks = true) {
  const sequences = [];
  for await (const message of messages) {
    if (acks) await message.ackAck();
    if (sequences.push(message.seq) === count) break;
  }
  return sequences;
}

await manager.streams.add({ name: "S", subjects: ["s.*"], num_replicas: 3 });
for (const subject of ["s.a", "s.b", "s.a", "s.a"]) await js.publish(subject, subject);

await manager.consumers.add("S", { durable_name: "pull", ack_policy: "explicit", filter_subject: "s.a" });
const pull = await js.consumers.get("S", "pull");
(await pull.next()).nak();
const again = await pull.next();
assert.deepEqual([again.seq, again.info.deliveryCount, again.string()], [1, 2, "s.a"]);
await again.ackAck();
assert.deepEqual(await take(await pull.fetch({ max_messages: 1 }), 1), [3]);
await manager.consumers.update("S", "pull", { max_deliver: 5 });
assert.deepEqual(await take(await pull.consume(), 1), [4]);
const info = await pull.info();
assert.deepEqual([info.ack_floor.stream_seq, info.num_pending, info.config.max_deliver], [4, 0, 5]);

const ordered = await js.consumers.get("S", { filter_subjects: ["s.a"] });
assert.deepEqual(await take(await ordered.consume(), 3, false), [1, 3, 4]);

await manager.consumers.add("S", { durable_name: "push", ack_policy: "all", deliver_subject: "out" });
const push = await js.consumers.getPushConsumer("S", "push");
assert.deepEqual(await take(await push.consume(), 4), [1, 2, 3, 4]);
const listed = await manager.consumers.list("S").next();
assert.deepEqual(listed.filter((c) => c.config.durable_name).map((c) => c.name), ["pull", "push"]);

await manager.streams.add({ name: "W", subjects: ["w"], retention: "workqueue" });
await js.publish("w", "job");
await manager.consumers.add("W", { durable_name: "worker", ack_policy: "explicit" });
await (await (await js.consumers.get("W", "worker")).next()).ackAck();
assert.equal((await manager.streams.info("W")).state.messages, 0);

await assert.rejects(manager.consumers.pause("S", "pull", new Date()), /the reference lacks/);
await connection.close();
console.log("done");
