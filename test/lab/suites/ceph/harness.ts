import { join } from 'node:path';
import backend from '@hawser/backend-ceph';
import { createLogger } from '@hawser/sdk';
import { type Engine, type EngineOptions, startEngine } from '@hawser/sdk/engine';
import { expect } from '@jest/globals';
import { BOTH, CAPS, addUser } from '../../ceph-users.js';
import { REPO, scratch, startCeph } from '../../labs.js';

export const MIB = 2 ** 20;
export const RWO = { mode: 'ReadWriteOnce' } as const;
export const RAW = { mode: 'ReadWriteOnce', block: true } as const;
export const FENCE_TRIAL = join(REPO, 'test/lab/suites/ceph/fence-trial.mjs');

export type Harness = Awaited<ReturnType<typeof startHarness>>;

/** Ceph, a controller and two nodes, each as a user with its role's least rights. `env` is for ceph-lab.sh. */
export async function startHarness(env = {}) {
  const lab = await startCeph({ env });
  const dir = scratch();
  const logged: string[] = [];
  const log = createLogger('debug', { write: (line) => logged.push(line) });
  const [both, controllerUser, nodeUser] = await Promise.all([
    addUser(lab, 'both', BOTH, dir),
    addUser(lab, 'controller', CAPS.controller, dir),
    addUser(lab, 'node', CAPS.node, dir),
    lab.run(['ceph', 'config', 'set', 'mgr', 'mgr_stats_period', '1']),
  ]);
  const engines: Engine[] = [];
  const start = async (node: string, config: object, options: Partial<EngineOptions> = {}) => {
    const store = engines[0]?.store ?? 'embedded';
    const engine = await startEngine({
      backend,
      node,
      config: { ...config },
      store,
      dataDir: join(dir, node),
      log,
      ...options,
    });
    engines.push(engine);
    return engine;
  };
  const leader = await start('leader', controllerUser.config, { role: 'controller' });
  const controller = leader.controller!;
  const [one, two] = [
    await start('one', nodeUser.config, { role: 'node' }),
    await start('two', nodeUser.config, { role: 'node' }),
  ];
  let count = 0;
  const sh = async (line: string) => String((await lab.run(line.split(' '))).stdout);
  return {
    lab,
    dir,
    logged,
    users: { both, controller: controllerUser, node: nodeUser },
    leader,
    controller,
    one: one.mounts!,
    two: two.mounts!,
    start,
    sh,
    json: async (line: string) => JSON.parse(await sh(`${line} --format json`)),
    path: () => join(dir, `mount-${count++}`),
    create: (parameters: Record<string, string> = { pool: 'rbd' }, rest = {}, by = controller, caller = {}) =>
      by.createVolume(
        { name: `v${count++}`, size: { required: 32 * MIB }, usages: [RWO], parameters, ...rest },
        caller,
      ),
    async stop() {
      for (const engine of engines.reverse()) await engine.stop(1000);
      await lab.stop();
    },
  };
}

/** Judges what fence-trial.mjs printed. */
export function expectSafeFences(stdout: unknown, trials: number) {
  const results = String(stdout)
    .split('\n')
    .map((line) => JSON.parse(line));
  expect(results).toHaveLength(trials);
  for (const result of results) {
    expect(result).toMatchObject({ lost: [], lateLanded: [], neighbourWrites: true, check: 0, grown: true });
    expect(result.acknowledged).toBeGreaterThanOrEqual(10);
    expect(result.lateTried).toBeGreaterThan(0);
  }
}
