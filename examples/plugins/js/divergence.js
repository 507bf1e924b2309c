// Stops training once the loss has risen three epochs in a row.
import { subscribe } from "callbox:plugin/manifest@0.1.1";
import * as metrics from "callbox:plugin/metrics@0.1.1";
import * as state from "callbox:plugin/state@0.1.1";
import * as stop from "callbox:plugin/stop@0.1.1";

const saved = { last: Infinity, rises: 0 };

export const lifecycle = {
  describe: () => subscribe("epoch-end", 1n),
  configure() {},
  snapshot() {
    for (const [name, val] of Object.entries(saved)) state.put(name, [{ tag: "real", val }]);
  },
  restore() {
    for (const name of state.names()) saved[name] = state.get(name)[0].val;
  },
};

export const onEpoch = {
  epochBegin() {},
  epochEnd() {
    const loss = metrics.get("val_loss");
    if (loss === undefined) return;
    saved.rises = loss > saved.last ? saved.rises + 1 : 0;
    saved.last = loss;
    if (saved.rises >= 3) stop.request("the loss is diverging");
  },
};
