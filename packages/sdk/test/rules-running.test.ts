import { describe, expect, it } from '@jest/globals';
import fc from 'fast-check';
import { parseHandle } from '../src/engine/volumes/handle.js';
import { snapshotName, volumeName } from '../src/engine/volumes/names.js';
import { MAX_IN_FLIGHT } from '../src/engine/operations/runner.js';
import { abortable, sleep } from '../src/index.js';
import { RWO, World, forever, pass, refusal, settled, twoNodes, useVirtualClock } from './rig/world.js';

useVirtualClock();

const hanging = (_effect, call) => abortable(forever(), call.signal);

describe('rule 7: any operation can be repeated, and killed at any point', () => {
  const handle = 'hv1:memory::data';
  const csi = (usage) => [
    (node) => node.stage(handle, usage),
    (node) => node.publish(handle, 'web', usage),
    (node) => node.unpublish(handle),
    (node) => node.unstage(handle),
  ];
  const flex = [
    (node) => node.mounts.mount({ handle, path: '/pods/web' }),
    (node) => node.mounts.unmount({ path: '/pods/web' }),
  ];

  /** Runs each step of a volume's life twice, with the process killed at its `nth` effect. Returns `false` if there are not that many. */
  async function live(uses, nth, lands) {
    const world = new World();
    let node = await world.start('a');
    let killed = false;
    const dying = new Promise((resolve) => {
      node.faults.any = async (effect) => {
        if (nth-- > 0) return effect();
        if (lands) await effect();
        resolve((killed = node.kill()));
      };
    });
    for (const operation of [(a) => a.create(), ...uses, (a) => a.controller.deleteVolume({ handle })]) {
      for (let done = 0; done < 2;) {
        await Promise.race([operation(node), killed ? forever() : dying]);
        if (node.dead) node = await world.start('a');
        else done += 1;
      }
      if (node.host.mounts.has('/pods/web')) {
        const { clients, labels } = world.storage.disks.get('data');
        expect(world.holders()).toMatchObject([{ state: 'held', client: clients.get('a'), pods: [{}] }]);
        expect(labels.contents).toBe('used');
      }
    }
    const notes = [...node.host.journal.keys()].filter((key) => key.startsWith('volume'));
    expect([world.storage.disks.size, world.holders(), node.host.mounts.size, notes]).toEqual([0, [], 0, []]);
    node.kill();
    return killed;
  }

  it.each([
    ['mounted', csi(RWO)],
    ['raw', csi({ ...RWO, block: true })],
    ['mounted in one step', flex],
  ])('finishes and leaks nothing for a volume that is %s', async (_how, uses) => {
    for (const lands of [false, true]) {
      let nth = 0;
      while (
        await live(uses, nth, lands).catch((error) =>
          Promise.reject(
            Object.assign(error, { message: `Killed at effect ${nth}, landed ${lands}: ${error.message}` }),
          ),
        )
      )
        nth += 1;
      expect(nth).toBeGreaterThan(25);
    }
  });

  it('gives every request a plain name of its own', () => {
    const name = fc.oneof(
      fc.string({ unit: 'grapheme', minLength: 1, maxLength: 8 }),
      fc.stringMatching(/^[a-z][a-z0-9-]{0,60}$/),
    );
    const distinct = fc.property(name, name, (one, other) => {
      for (const made of [volumeName(one), snapshotName(one)]) expect(made).toMatch(/^[a-z][a-z0-9-]{0,39}$/);
      const clashes = [volumeName(other), volumeName(snapshotName(other)), snapshotName(other)].includes(
        volumeName(one),
      );
      expect(clashes).toBe(one === other);
    });
    fc.assert(distinct, { seed: 7 });
  });
});

describe('rule 8: a handle is enough', () => {
  it('keeps the longest handle within 128 bytes', () => {
    const prefix = `hv1:${'b'.repeat(20)}:0123abcd:`;
    expect(parseHandle(prefix.padEnd(128, 'r'))).toMatchObject({ home: '0123abcd' });
    expect(parseHandle(prefix.padEnd(129, 'r'))).toBeUndefined();
  });

  it('unmounts by path after a restart, with the store down and the volume unreadable', async () => {
    const { world, a, handle, disk } = await twoNodes();
    await a.mounts.mount({ handle, path: '/pods/web' });
    a.kill();
    const again = await world.start('a');
    Object.assign(again, { offline: true, faults: { get: forever } });
    await again.mounts.unmount({ path: '/pods/web' });
    expect([again.host.mounts.size, disk.clients.size, world.holders().length]).toEqual([0, 0, 1]);
    again.offline = false;
    await pass(6000);
    expect(world.holders()).toEqual([]);
  });

  it('unmounts within seconds when the store hangs', async () => {
    const { a, handle } = await twoNodes();
    await a.use(handle);
    a.faults['get holds'] = forever;
    const began = Date.now();
    await settled(a.unpublish(handle));
    await pass(5000); // The janitor is now waiting for the store too.
    await settled(a.unstage(handle));
    expect([a.host.mounts.size, Date.now() - began < 15_000]).toEqual([0, true]);
  });

  it('releases the hold of a pod that went without a word', async () => {
    const { world, a, handle } = await twoNodes();
    await a.mounts.mount({ handle, path: '/pods/web' });
    a.host.mounts.delete('/pods/web');
    await pass(6000);
    expect([world.holders(), a.host.mounts.size]).toEqual([[], 0]);
  });
});

describe('rule 9: nothing waits forever', () => {
  it('stops the work at the deadline, and says which step was stuck and for how long', async () => {
    const { world, a, handle } = await twoNodes();
    a.faults.format = hanging;
    await expect(settled(a.stage(handle, RWO, { timeoutMs: 4000 }))).rejects.toMatchObject(
      refusal('Timeout', 'formatting for 4.0 s'),
    );
    await pass(0);
    expect([a.operations(), world.holders()]).toEqual([[], []]);
  });

  it('joins an identical retry, and keeps the work going for it', async () => {
    const { a, handle, disk } = await twoNodes();
    a.faults.format = (effect, call) => sleep(5000, call.signal).then(effect);
    const outcomes = await settled(Promise.allSettled([a.stage(handle, RWO, { timeoutMs: 1000 }), a.stage(handle)]));
    expect(outcomes.map(({ status }) => status)).toEqual(['rejected', 'fulfilled']);
    expect([disk.formats, a.steps.filter((step) => step === 'attach').length]).toEqual([1, 1]);
  });

  it('runs the operations on one volume in the order asked', async () => {
    const { a, handle } = await twoNodes();
    await Promise.all([a.stage(handle), a.unstage(handle), a.stage(handle)]);
    expect(a.steps.filter((step) => step.endsWith('tach'))).toEqual(['attach', 'detach', 'attach']);
  });

  it('holds up no other volume behind a back end that never answers, and names it to those that it does', async () => {
    const { a, handle } = await twoNodes();
    a.faults.attach = forever;
    await expect(settled(a.stage(handle, RWO, { timeoutMs: 1000 }))).rejects.toMatchObject(
      refusal('Timeout', 'attaching'),
    );
    a.faults = {};
    await a.use(await a.create('other'));
    await expect(settled(a.controller.deleteVolume({ handle }, { timeoutMs: 1000 }))).rejects.toMatchObject(
      refusal('Timeout', /waiting behind stage \(attaching for 2/),
    );
  });

  it('lets a copy outlast its call, for a retry to pick up', async () => {
    const { a, handle } = await twoNodes();
    a.faults.clone = (effect, call) => sleep(20_000, call.signal).then(effect);
    const request = { name: 'clone', usages: [RWO], origin: { kind: 'volume', handle } };
    await expect(settled(a.controller.createVolume(request, { timeoutMs: 1000 }))).rejects.toMatchObject(
      refusal('Timeout', 'goes on'),
    );
    await pass(10_000);
    await settled(a.controller.createVolume(request));
    expect(a.steps.filter((step) => step === 'clone')).toHaveLength(1);
  });

  it('restores one snapshot several times at once', async () => {
    const { a, handle } = await twoNodes();
    const origin = {
      kind: 'snapshot',
      handle: (await a.controller.createSnapshot({ name: 's', volume: handle })).handle,
    };
    a.faults.restore = forever;
    for (const name of ['one', 'two']) void a.create(name, { origin });
    await pass(0);
    expect(a.steps.filter((step) => step === 'restore')).toHaveLength(2);
  });

  it('refuses at once past its limit on calls in flight', async () => {
    const { a, handle } = await twoNodes();
    a.faults.get = forever;
    for (let call = 0; call < MAX_IN_FLIGHT; call += 1) void a.controller.getVolume({ handle });
    await expect(a.create('more')).rejects.toMatchObject(refusal('Unavailable', 'its limit'));
  });

  it.each([undefined, 42, 'plain words', { odd: true }])(
    'fails only the one call when a back end throws %j',
    async (thrown) => {
      const { a, handle } = await twoNodes();
      a.faults.attach = () => Promise.reject(thrown);
      await expect(a.stage(handle)).rejects.toMatchObject(refusal('Internal', /was thrown|plain words/));
      a.faults = {};
      await a.use(handle);
    },
  );
});

describe('rule 10: a restart interrupts no pod', () => {
  it('finishes calls under way, refuses new ones, and touches no mount', async () => {
    const { world, a, handle } = await twoNodes();
    await a.stage(handle);
    a.faults.bind = (effect, call) => sleep(5000, call.signal).then(effect);
    const publishing = a.publish(handle);
    const stopping = a.stop();
    await expect(a.create('late')).rejects.toMatchObject(refusal('Unavailable', 'stopping'));
    await settled(Promise.all([publishing, stopping]));

    const again = await world.start('a');
    await pass(60_000);
    await again.use(handle);
    expect([...a.steps, ...again.steps].filter((step) => /unmount|detach/.test(step))).toEqual([]);
    await again.leave(handle);
    expect([again.host.mounts.size, world.holders()]).toEqual([0, []]);
  });
});

describe("rule 11: users' text stays text", () => {
  it.each(['../etc', 'a/../b', '-rf', 'a/-rf', '/abs', 'a b', 'a\nb', 'a//b', '$(id)'])(
    'lets no back end see the ref %j',
    async (ref) => {
      const { a } = await twoNodes();
      await expect(a.stage(`hv1:memory::${ref}`)).rejects.toMatchObject({
        code: expect.stringMatching(/NotFound|InvalidArgument/),
      });
      expect(a.steps).not.toContain('get');
    },
  );

  it('keeps secrets out of errors, logs and events', async () => {
    const { world, a, handle } = await twoNodes();
    const events = [];
    a.events.on('operation', (event) => events.push(event));
    a.faults.attach = (_effect, { log, secrets }) => {
      log.warn(`Trying ${secrets.userKey}`, { nested: [secrets] });
      throw new Error(`The key ${secrets.userKey} of ${secrets.userID} is wrong.`);
    };
    const error = await a
      .stage(handle, RWO, { secrets: { userID: 'admin', userKey: 'hun"ter2' } })
      .catch((thrown) => thrown);
    expect([error.message, error.cause]).toEqual([
      expect.stringContaining('The key *** of admin is wrong.'),
      undefined,
    ]);
    expect(JSON.stringify([world.logged, events, [...a.host.journal]])).not.toContain('ter2');
    expect(world.logged.join()).toContain('Trying ***');
  });

  it('gives a back end only labels that need no escaping, and the name back whole', async () => {
    const { world, a } = await twoNodes();
    const name = '--force; "naïve" ../名前';
    const handle = await a.create(name);
    expect(Object.values(world.storage.disks.get(volumeName(name)).labels).join('')).toMatch(/^[\w.-]+$/);
    expect(await a.controller.getVolume({ handle })).toMatchObject({ name });
  });
});
