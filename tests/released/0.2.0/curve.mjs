// Fits a polynomial to noisy points, through `callbox serve`: node curve.mjs CONFIG [EPOCH_TO_DIE_IN]

import { spawn } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { createInterface } from "node:readline";

const [config, dieIn] = process.argv.slice(2);
let weights = new Float64Array(6);
const values = { learning_rate: 0.2 };

const predict = (x) => weights.reduceRight((sum, weight) => sum * x + weight, 0);

function learn([x, y]) {
  const error = predict(x) - y;
  for (let index = 0, power = 1; index < 6; index++, power *= x) {
    weights[index] -= values.learning_rate * error * power;
  }
  return error * error;
}

const trainer = {
  save: ({ folder }) => writeFileSync(`${folder}/weights`, weights),
  load({ folder }) {
    weights = new Float64Array(Uint8Array.from(readFileSync(`${folder}/weights`)).buffer);
  },
  get: ({ name }) => values[name],
  set: ({ name, value }) => (values[name] = value),
};

const server = spawn("callbox", ["serve", config], { stdio: ["pipe", "pipe", "inherit"] });
const lines = createInterface({ input: server.stdout })[Symbol.asyncIterator]();
const send = (message) => server.stdin.write(`${JSON.stringify(message)}\n`);

// Makes a call, and answers the requests that come before its reply.
async function call(name, details) {
  send({ call: name, ...details });
  for (;;) {
    const { value, done } = await lines.next();
    if (done) throw new Error("callbox has ended");
    const message = JSON.parse(value);
    if (message.error) throw new Error(message.error.message);
    if (message.ok) return message.ok;
    try {
      send({ ok: trainer[message.request](message) ?? null });
    } catch (error) {
      send({ error: String(error) });
    }
  }
}

let seed = 1;
const random = () => (seed = (Math.imul(seed, 1664525) + 1013904223) >>> 0) / 2 ** 31 - 1;
const point = (x) => [x, 3 * x * x * x - 2 * x + 0.2 * random()];
const points = Array.from({ length: 64 }, () => point(random()));

let run = await call("open", { protocol: 1, trainer: Object.keys(trainer) });
while (run.epoch < 200 && !run.stop) {
  await call("epoch_begin");
  for (const each of points.slice(0, 32)) {
    await call("iteration_end", { metrics: { loss: learn(each) } });
  }
  const errors = points.slice(32).map(([x, y]) => predict(x) - y);
  const loss = errors.reduce((sum, error) => sum + error * error, 0) / 32;
  await call("write_records", { columns: { error: { floats: errors } } });
  if (dieIn === String(run.epoch)) process.kill(process.pid, "SIGKILL");
  run = await call("epoch_end", { metrics: { val_loss: loss } });
}
await call("train_end");
console.log("best epoch:", (await call("state")).state.stop.best_epoch);
server.stdin.end();
