// Stands in for @tensorflow/tfjs: its "model" multiplies the input x by the only weight.
exports.version = { tfjs: "0.0.0" };
exports.dispose = () => {};
exports.tensor = (values, shape, dtype) => ({ shape, dtype, data: async () => values });
exports.io = { getModelArtifactsForJSON: (json, read) => read(json.weightsManifest) };
exports.loadGraphModel = async (handler) => {
  const [, buffer] = await handler.load();
  const weight = new Float32Array(buffer);
  console.log("TF.js greets its users on standard output");
  return {
    executeAsync: async ({ x }) =>
      exports.tensor((await x.data()).map((value, i) => value * weight[i]), x.shape, x.dtype),
  };
};
