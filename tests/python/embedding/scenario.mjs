// The program of scenario.py.

import assert from "node:assert";
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import { connect } from "../../../examples/embed/callbox.mjs";

const config = process.argv[2];
const [rank, ranks, dieAt, signal] = process.argv.slice(3).map(Number);
let [weights, noise, rate, meetings] = [new Float64Array(2), rank + 1, 0.5, 0];
const snapshots = new Map();

const print = (...words) => fs.writeSync(1, `${words.join(" ")}\n`);
const read = (path) => new Float64Array(Uint8Array.from(fs.readFileSync(path)).buffer);
const array = (shape, data) => ({ $array: "float64", shape, data });

async function allGather(message) {
  meetings++;
  fs.writeFileSync(`meetings/draft.${rank}`, message);
  fs.renameSync(`meetings/draft.${rank}`, `meetings/${meetings}.${rank}`);
  const paths = Array.from({ length: ranks }, (_, other) => `meetings/${meetings}.${other}`);
  while (!paths.every((path) => fs.existsSync(path))) await sleep(1);
  return paths.map((path) => fs.readFileSync(path, "utf8"));
}

const trainer = {
  save: ({ folder }) => fs.writeFileSync(`${folder}/weights`, weights),
  load: ({ folder }) => void (weights = read(`${folder}/weights`)),
  save_later({ folder }) {
    print("save_later");
    const copy = weights.slice();
    return () => fs.promises.writeFile(`${folder}/weights`, copy);
  },
  save_local: ({ folder }) => fs.writeFileSync(`${folder}/noise`, Float64Array.of(noise)),
  load_local: ({ folder }) => void ([noise] = read(`${folder}/noise`)),
  export: ({ folder }) => fs.writeFileSync(`${folder}/served`, weights),
  snapshot({ snapshot }) {
    print("snapshot");
    // One more than the newest may still be being written.
    assert(snapshots.set(snapshot, weights.slice()).size <= 2);
  },
  restore({ snapshot }) {
    print("restore");
    weights = snapshots.get(snapshot).slice();
  },
  release: ({ snapshot }) => void snapshots.delete(snapshot),
  write_held({ snapshot, folder }) {
    print("write_held");
    return () => sleep(5).then(() => fs.writeFileSync(`${folder}/held`, snapshots.get(snapshot)));
  },
  read_held({ snapshot, folder }) {
    print("read_held");
    snapshots.set(snapshot, read(`${folder}/held`));
  },
  get: ({ name }) => (name === "learning_rate" ? rate : null),
  set: ({ value }) => void (rate = value),
  collect: ({ name }) => (name === "feature_importance" ? { feature_importance: array([1, 2], weights) } : null),
};

const { call, close } = connect(config, {
  ...trainer,
  all_gather: ({ message }) => allGather(message),
});
const wants = async (what) => (await call("wants", what)).wanted;

let run = await call("open", {
  protocol: 1,
  binary: true,
  trainer: Object.keys(trainer),
  group: { rank, ranks },
  options: { declares_directions: true },
});
print("resumed", Number(run.resumed));
await call("declare_direction", { metric: "closeness", higher_is_better: true });
run = await call("train_begin", { epochs: 20 });
while (run.epoch < 20 && !run.should_stop) {
  await call("epoch_begin");
  for (let batch = run.batch; batch < 4 && (await call("next_batch")).train; batch++) {
    if (batch === 3) await call("end_batches");
    await call("iteration_begin");
    noise = (noise * 75 + 74) % 65537;
    weights = Float64Array.of(weights[0] + rate, weights[1] - 1);
    const metrics = (await wants({ step: run.step + 1 })) ? { loss: noise } : {};
    run = await call("iteration_end", { metrics });
    if (await wants({ hook: "records" })) {
      await call("write_records", { columns: { noise: array([1], Float64Array.of(noise)) } });
    }
    await call("write_tensors", { tensors: { pair: array([2], weights) } });
    if (await wants({ event: "sampled" })) {
      const added = await call("announce", { name: "sampled", values: { noise } });
      for (const entry of Object.entries(added.metrics)) print(...entry);
    }
    if (run.step === dieAt) process.kill(0, signal);
    await call("resume_point");
  }
  run = await call("epoch_end", { metrics: { closeness: 9 - Math.abs(weights[0] - 6) } });
}
await call("train_end");
const { epoch, step, best, stop } = await call("state");
print("noise", noise);
print("ended", epoch, step, weights[0], best.epoch, stop.reason);
assert.equal(snapshots.size, 0);
await close();
