import { afterEach, expect, it } from '@jest/globals';
import { replace, startEngine, wrap } from '../src/engine/index.js';
import {
  Executor,
  Expansion,
  Fencer,
  Grants,
  NoSpace,
  NodeInventory,
  VolumeManager,
  createLogger,
  defineBackend,
  inject,
} from '../src/index.js';
import { RWO, World, refusal } from './rig/world.js';

const engines = [];
afterEach(() => Promise.all(engines.splice(0).map((engine) => engine.stop())));

async function start(replacements, parts = {}, without = []) {
  const world = new World();
  const host = world.host('a');
  const direct = async (_step, effect) => effect();
  const engine = await startEngine({
    backend: defineBackend({ ...world.storage.backend('a', direct, { without }), ...parts }),
    dataDir: '/data',
    store: world.records.connect(),
    log: createLogger('silent'),
    replacements: [...host.replacements('all', direct), ...replacements],
  });
  engines.push(engine);
  return engine;
}

const create = ({ controller }, name = 'data') => controller.createVolume({ name, usages: [RWO] });

it('wraps one method of a contract, with the last wrapper outermost, and leaves the others', async () => {
  const seen = [];
  const logging = (name) =>
    wrap(VolumeManager, (inner) => ({ create: (...args) => seen.push(name) && inner.create(...args) }));
  const engine = await start([logging('inner'), logging('outer')]);
  await create(engine);
  expect([seen, await engine.controller.listVolumes()]).toMatchObject([['outer', 'inner'], [{ name: 'data' }]]);
});

it('lets a wrapper add an optional method', async () => {
  const engine = await start([wrap(Expansion, () => ({ refresh: async () => 'added' }))]);
  expect(await engine.resolve(Expansion).refresh()).toBe('added');
});

it('lets a wrapper use other contracts, and refuse', async () => {
  const engine = await start([
    wrap(NodeInventory, () => ({ describe: async () => ({ pools: [] }) })),
    wrap(VolumeManager, (_inner, resolve) => ({
      create: async (_spec, call) =>
        Promise.reject(new NoSpace(`${(await resolve(NodeInventory).describe(call)).pools.length} pools.`)),
    })),
  ]);
  await expect(create(engine)).rejects.toMatchObject(refusal('NoSpace', '0 pools'));
});

it("checks a wrapper's answers as it does a back end's", async () => {
  const engine = await start([wrap(VolumeManager, () => ({ create: async () => ({}) }))]);
  await expect(create(engine)).rejects.toMatchObject(refusal('Internal', 'create.. gave an answer that is wrong'));
});

it('adds an ability by replacing it, and none by wrapping it', async () => {
  const fencer = { reach: 'volume', identify: async () => 'x', fence: async () => {}, unfence: async () => {} };
  const engine = await start([replace(Fencer, fencer), wrap(Grants, () => ({}))], {}, ['fencer']);
  expect(engine.abilities).toMatchObject({ fencing: 'volume', grants: false });
  await expect(start([replace(Fencer, { reach: 'client' })])).rejects.toThrow(
    'Fencer, its "fencer", lacks the method identify()',
  );
});

it('wraps a service that has private fields, and one that was replaced', async () => {
  class Counting {
    #runs = 0;
    run = async () => ({ stdout: '', stderr: '', exitCode: this.count() });
    count() {
      return (this.#runs += 1);
    }
  }
  const engine = await start([
    replace(Executor, new Counting()),
    wrap(Executor, () => ({
      run() {
        return this.count();
      },
    })),
  ]);
  const executor = engine.resolve(Executor);
  expect(executor.run() + 1).toBe(executor.count());
});

it('injects a contract with its wrappers, and names one that the back end lacks or that needs itself', async () => {
  class Inventory {
    constructor(@inject(Fencer) readonly fencer) {}
    describe = async () => ({ pools: [] });
  }
  const engine = await start([wrap(Fencer, () => ({ reach: 'volume' }))], { inventory: Inventory });
  expect(engine.resolve(Inventory).fencer.reach).toBe('volume');
  await expect(start([], { inventory: Inventory }, ['fencer'])).rejects.toThrow('It has no Fencer to inject.');
  await expect(start([], { fencer: Inventory })).rejects.toThrow('Fencer needs Inventory needs Fencer.');
});

it.each([
  ['is async', [wrap(VolumeManager, async () => ({ create() {} }))], 'cannot be async'],
  ['returns nothing', [wrap(VolumeManager, () => {})], 'must return a plain object'],
  [
    'returns an instance',
    [
      wrap(
        VolumeManager,
        () =>
          new (class {
            create() {}
          })(),
      ),
    ],
    'must return a plain object',
  ],
  ['misspells a method', [wrap(VolumeManager, () => ({ craete() {} }))], 'no member "craete"'],
  ['names its token', [wrap('VolumeManager', () => ({}))], 'not its name'],
  ['is in a nested list', [[wrap(VolumeManager, () => ({}))]], 'must be a list'],
])('refuses a wrapper that %s', async (_how, replacements, message) => {
  await expect(start(replacements)).rejects.toThrow(message);
});
