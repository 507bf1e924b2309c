// A client of `callbox serve`.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { constants } from "node:os";

// Starts a server. `answers` has a function for each request, which may be async. For `save_later`
// and `write_held` it may return a function that does the writing.
export function connect(config, answers) {
  const server = spawn("callbox", ["serve", config], { stdio: ["pipe", "pipe", "inherit"] });
  const [incoming, ended] = [messages(server.stdout), once(server, "exit")];
  // If the server has ended, the next read says so.
  server.stdin.on("error", () => {});
  // A scheduler signals the whole job, and the server needs this process for the last checkpoint.
  const passOn = () => server.kill("SIGTERM");
  process.on("SIGTERM", passOn);
  server.on("exit", (_, signal) => {
    process.off("SIGTERM", passOn);
    if (signal) process.exit(128 + constants.signals[signal]);
  });

  // A typed array goes ahead of its message as raw bytes.
  function send(message) {
    let attached = 0;
    const line = JSON.stringify(message, function (key, value) {
      if (!ArrayBuffer.isView(this[key])) return value;
      const { buffer, byteOffset, byteLength } = this[key];
      server.stdin.write(`{"bytes": ${byteLength}}\n`);
      server.stdin.write(new Uint8Array(buffer, byteOffset, byteLength));
      return { $bytes: attached++ };
    });
    server.stdin.write(`${line}\n`);
  }

  async function answer(request) {
    let value;
    try {
      value = await answers[request.request](request);
    } catch (error) {
      return send({ error: String(error) });
    }
    if (typeof value !== "function") return send({ ok: value ?? null });
    send({ ok: "writing" });
    const report = (error) => send({ written: request.folder, error });
    Promise.resolve()
      .then(value)
      .then(() => report(), (error) => report(String(error)));
  }

  // Makes a call, and answers the requests that come before its reply.
  async function call(name, fields) {
    send({ call: name, ...fields });
    for (;;) {
      const { value: message, done } = await incoming.next();
      if (done || message.ok?.signal) throw new Error(`callbox has ended: ${await ended}`);
      if (message.error) throw new Error(message.error.message);
      if (message.ok) return message.ok;
      await answer(message);
    }
  }

  function close() {
    server.stdin.end();
    return ended;
  }
  return { call, close };
}

// Each message, with a Buffer in place of each reference to bytes.
async function* messages(stream) {
  let [chunks, length, needed, attached] = [[], 0, null, []];
  for await (const chunk of stream) {
    chunks.push(chunk);
    length += chunk.length;
    if (needed === null ? !chunk.includes("\n") : length < needed) continue;
    let rest = Buffer.concat(chunks);
    for (;;) {
      const end = needed ?? rest.indexOf("\n") + 1;
      if (needed === null ? end === 0 : rest.length < end) break;
      const piece = rest.subarray(0, end);
      rest = rest.subarray(end);
      if (needed !== null) {
        attached.push(piece);
        needed = null;
        continue;
      }
      const revive = (_, value) => (Number.isInteger(value?.$bytes) ? attached[value.$bytes] : value);
      const message = JSON.parse(piece, revive);
      needed = message.bytes ?? null;
      if (needed !== null) continue;
      attached = [];
      yield message;
    }
    [chunks, length] = [[rest], rest.length];
  }
}
