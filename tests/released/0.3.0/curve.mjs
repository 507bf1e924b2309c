// Fits a polynomial to noisy points, through `callbox serve`: node curve.mjs CONFIG [EPOCH_TO_DIE_IN]

import { readFileSync, writeFileSync } from "node:fs";

import { connect } from "./callbox.mjs";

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

const { call, close } = connect(config, trainer);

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
await close();
