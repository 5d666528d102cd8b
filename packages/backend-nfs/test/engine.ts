import { mkdirSync, mkdtempSync, realpathSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Executor, TemporaryMounts, createLogger } from '@hawser/sdk';
import { replace, startEngine } from '@hawser/sdk/engine';
import { ProcessExecutor } from '../../sdk/src/host/executor.js';
import nfs from '../src/index.js';
import { ServerProbe } from '../src/server-probe.js';

export const CLASS = { server: '127.0.0.1', share: '/export' };

/** A folder that stands in for a share, and controllers that reach it with no mount and no network. */
export function fakeShare() {
  const dir = realpathSync(mkdtempSync(join(tmpdir(), 'hawser-nfs-')));
  const root = join(dir, 'export');
  mkdirSync(root);
  const engines = [];

  /** `before` runs ahead of each command, and may hold it up or throw. */
  async function start({ before = undefined, config = {}, env = {} } = {}) {
    const real = new ProcessExecutor();
    const engine = await startEngine({
      backend: nfs,
      config,
      dataDir: join(dir, `data-${engines.length}`),
      role: 'controller',
      store: 'embedded',
      log: createLogger('silent'),
      replacements: [
        replace(ServerProbe, { requireAnswer: async () => {} }),
        replace(TemporaryMounts, {
          use: ({ from }, _call, work) => work(join(dir, from.slice(from.indexOf(':/') + 1))),
          sweep: async () => {},
        }),
        replace(Executor, {
          async run(command, call, options) {
            await before?.(command);
            return real.run(command, call, { ...options, env });
          },
        }),
      ],
    });
    engines.push(engine);
    const { controller } = engine;
    return {
      engine,
      controller,
      create: (name, parameters = {}) =>
        controller.createVolume({ name, parameters: { ...CLASS, ...parameters }, usages: [{ mode: 'ReadWriteMany' }] }),
      remove: ({ handle }) => controller.deleteVolume({ handle }),
    };
  }

  return {
    dir,
    start,
    path: (...parts) => join(root, ...parts),
    async destroy() {
      await Promise.all(engines.map((engine) => engine.stop(0)));
      rmSync(dir, { recursive: true });
    },
  };
}
