// With no argument, prints TF.js's version. With a model.json, answers each line of input
// {inputs, outputs} with a line {outputs} or {error}. See node_js.py.
const fs = require("fs");
const path = require("path");
const readline = require("readline");

console.log = console.warn = () => {}; // standard output carries only our replies
const tf = require("@tensorflow/tfjs");

const ARRAYS = { float32: Float32Array, int32: Int32Array, bool: Uint8Array };
const reply = (text) => process.stdout.write(text + "\n");

async function load(file) {
  const json = JSON.parse(fs.readFileSync(file, "utf8"));
  const readWeights = async (manifest) => {
    const shards = manifest.flatMap((group) => group.paths);
    const data = shards.map((shard) => fs.readFileSync(path.join(path.dirname(file), shard)));
    return [manifest.flatMap((group) => group.weights), new Uint8Array(Buffer.concat(data)).buffer];
  };
  return tf.loadGraphModel({ load: () => tf.io.getModelArtifactsForJSON(json, readWeights) });
}

function decode({ name, shape, dtype, data }) {
  const bytes = new Uint8Array(Buffer.from(data, "base64"));
  return [name, tf.tensor(new ARRAYS[dtype](bytes.buffer), shape, dtype)];
}

async function encode(tensor) {
  const values = ARRAYS[tensor.dtype].from(await tensor.data());
  const data = Buffer.from(values.buffer).toString("base64");
  return { shape: tensor.shape, dtype: tensor.dtype, data };
}

async function serve(file) {
  let model;
  for await (const line of readline.createInterface({ input: process.stdin })) {
    try {
      model ??= await load(file);
      const request = JSON.parse(line);
      const feed = Object.fromEntries(request.inputs.map(decode));
      const results = [await model.executeAsync(feed, request.outputs)].flat();
      reply(JSON.stringify({ outputs: await Promise.all(results.map(encode)) }));
      tf.dispose([feed, results]);
    } catch (error) {
      reply(JSON.stringify({ error: String(error) }));
    }
  }
}

if (process.argv[2]) serve(process.argv[2]);
else reply(tf.version.tfjs);
