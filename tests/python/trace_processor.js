// Runs Perfetto's trace processor, as built for its web page, on requests from standard input.
//
//   node trace_processor.js FOLDER < requests > replies
const fs = require("fs");
const path = require("path");
const vm = require("vm");

const read = (name) => fs.readFileSync(path.join(process.argv[2], path.basename(name)));

// The engine expects to be a web worker, and to request its WebAssembly.
const worker = vm.createContext({
  console: { log() {}, warn() {}, error: console.error },
  XMLHttpRequest: class {
    open(method, name) { this.response = read(name); }
    send() {}
  },
  location: { href: "file:///engine_bundle.js" },
  WorkerGlobalScope: {},
  crypto: require("crypto").webcrypto,
  performance, setTimeout, TextDecoder, TextEncoder, URL,
});
vm.runInContext("self = globalThis", worker);
vm.runInContext(read("engine_bundle.js").toString(), worker);

const replies = [];
const port = { postMessage: (reply) => replies.push(Buffer.from(reply)) };
worker.onmessage({ data: port });

// The engine is ready once nothing else is left to do.
process.once("beforeExit", () => {
  port.onmessage({ data: vm.runInContext("Uint8Array", worker).from(fs.readFileSync(0)) });
  process.stdout.write(Buffer.concat(replies));
});
