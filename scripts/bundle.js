// Bundles each package's entry points with the libraries that they use. Node 20 has no compile cache, and loading
// those libraries file by file would triple Hawser's start-up time and add tens of MiB to its memory.
import { readFileSync, readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { build } from 'esbuild';
import { gatherScaffold } from './scaffold.js';

const PACKAGES = new URL('../packages', import.meta.url).pathname;

// Hawser's packages share one sdk, native addons cannot be bundled, and etcd3 reads its .proto files at run time.
const EXTERNAL = ['@hawser/*', 'koffi', 'lmdb', 'etcd3'];

// grpc-js loads this only for channelz and ORCA, which Hawser does not use.
const UNUSED = ['@grpc/proto-loader'];

// The sdk exports all of `z`, which would bring zod's messages in 50 languages: a third of the sdk's bundle.
const englishOnly = {
  name: 'zod in English only',
  setup({ onLoad }) {
    onLoad({ filter: /zod\/v4\/locales\/index\.js$/ }, () => ({
      contents: "export { default as en } from './en.js';",
    }));
  },
};

// Bundled CommonJS libraries still call `require` for Node's own modules.
const BANNER =
  "import { createRequire as hawserRequire } from 'node:module'; const require = hawserRequire(import.meta.url);";

// client-node's generated models have static fields, which esbuild takes for side effects. Unused, they would cost 10 MiB.
const dropKubernetesModels = {
  name: 'drop-kubernetes-models',
  setup({ onResolve }) {
    onResolve({ filter: /^\..*\/models\// }, ({ path, resolveDir }) =>
      resolveDir.includes('@kubernetes/client-node') ? { path: join(resolveDir, path), sideEffects: false } : undefined,
    );
  },
};

// esbuild makes a chunk for each set of entries that share code, and each file that Node loads takes a millisecond. So
// the sdk's entries all import its main one, and the commands all import the flags of `serve`, which makes one chunk of each.
const SHARED = [
  [/\/sdk\/src\/\w+\/index\.ts$/, '../index.js'],
  [/\/cli\/src\/(commands\/[\w-]+|serve\/config-file)\.ts$/, '../serve/flags.js'],
];
const fewerChunks = {
  name: 'fewer-chunks',
  setup({ onLoad }) {
    for (const [filter, shared] of SHARED) {
      onLoad({ filter }, ({ path }) => ({
        contents: `import '${shared}';\n${readFileSync(path, 'utf8')}`,
        loader: 'ts',
      }));
    }
  },
};

async function bundle(folder) {
  const { exports, imports = {}, dependencies = {} } = JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8'));
  const entryPoints = Object.values({ ...exports, ...imports })
    .map((entry) => entry.default)
    .filter(Boolean)
    .map((output) => join(folder, output.replace('/dist/', '/src/').replace(/\.js$/, '.ts')));
  rmSync(join(folder, 'dist', 'chunks'), { recursive: true, force: true });
  await build({
    entryPoints,
    outbase: join(folder, 'src'),
    outdir: join(folder, 'dist'),
    chunkNames: 'chunks/[name]-[hash]',
    bundle: true,
    splitting: true,
    format: 'esm',
    platform: 'node',
    target: 'node20.19',
    // A channel that is handed to etcd3 comes from the grpc-js that etcd3 loads.
    external: [...EXTERNAL, ...UNUSED, ...(dependencies.etcd3 ? ['@grpc/grpc-js'] : [])],
    // Its CommonJS build is three times the size of what Hawser uses of this one.
    alias: { tsyringe: 'tsyringe/dist/esm2015/index.js' },
    plugins: [dropKubernetesModels, englishOnly, fewerChunks],
    banner: { js: BANNER },
    // V8 keeps the source in memory. Names are left alone, because errors and stack traces show them.
    minifyWhitespace: true,
    minifySyntax: true,
    legalComments: 'eof',
    lineLimit: 200,
    logLevel: 'warning',
  });
}

await Promise.all(readdirSync(PACKAGES).map((name) => bundle(join(PACKAGES, name))));
gatherScaffold();
