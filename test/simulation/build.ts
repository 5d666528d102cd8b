import { fileURLToPath, pathToFileURL } from 'node:url';
import { build } from 'esbuild';

const path = (relative: string) => fileURLToPath(new URL(relative, import.meta.url));

export const PROGRAM = path(`../../node_modules/.cache/hawser-simulation-${process.pid}.cjs`);

/** Nearly all that a schedule allocates dies with it, and other cores have schedules of their own to play. */
export const NODE_ARGS = ['--single-threaded-gc', '--min-semi-space-size=32', '--max-semi-space-size=32', PROGRAM];

/** A virtual clock would not wait for a socket, or for a system call. */
const standIns = {
  name: 'stand-ins',
  setup(builder) {
    builder.onResolve({ filter: /\/psk-tls\.js$/ }, () => ({ path: path('transfers/network.ts') }));
    builder.onResolve({ filter: /\/libc\.js$/ }, ({ importer }) =>
      importer.endsWith('archive/folders.ts') ? { path: path('transfers/libc.ts') } : undefined,
    );
  },
};

/** Bundles `main.ts` as `PROGRAM`. */
export function buildProgram() {
  return build({
    entryPoints: [path('main.ts')],
    outfile: PROGRAM,
    bundle: true,
    // V8 runs it faster as the body of one function than as modules.
    format: 'cjs',
    define: { 'import.meta.url': JSON.stringify(pathToFileURL(PROGRAM)) },
    platform: 'node',
    external: ['koffi', 'lmdb', 'pino'],
    mainFields: ['module', 'main'],
    alias: { '@hawser/sdk': path('../../packages/sdk/src') },
    plugins: [standIns],
    tsconfig: path('../../tsconfig.base.json'),
  });
}
