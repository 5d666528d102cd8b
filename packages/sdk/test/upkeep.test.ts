import { describe, expect, it, jest } from '@jest/globals';
import { RWO, World, pass, refusal, settled, useVirtualClock } from './rig/world.js';

useVirtualClock();

async function setUp(request = {}, scope = 'cluster') {
  const world = new World({ kernel: true, scope });
  const [a, hq] = [await world.start('a', 'node'), await world.start('hq', 'controller')];
  const handle = await settled(hq.create('data', request));
  const { kernel } = a.host;
  const modify = (parameters) => settled(hq.controller.modifyVolume({ handle, parameters }));
  const trims = () => kernel.commands.filter((program) => program === 'fstrim').length;
  return { world, a, hq, handle, kernel, modify, trims, limits: () => [...kernel.limits.values()] };
}

describe('I/O limits', () => {
  it.each(['cluster', 'node'])(
    'come from both classes, change one by one, and are lifted at the end, with %s scope',
    async (scope) => {
      const request = {
        parameters: { maxReadIops: '50', maxWriteBps: '1Mi' },
        mutableParameters: { MAXREADIOPS: '100' },
      };
      const { a, handle, modify, limits } = await setUp(request, scope);
      await a.stage(handle);
      expect(limits()).toEqual([{ maxReadIops: 100, maxWriteBps: 2 ** 20 }]);
      expect(await modify({ maxWriteIops: '50', maxWriteBps: '0' })).toEqual({});
      expect(limits()).toEqual([{ maxReadIops: 100, maxWriteIops: 50 }]);
      await a.unstage(handle);
      expect(limits()).toEqual([]);
      await a.stage(handle);
      expect(limits()).toEqual([{ maxReadIops: 100, maxWriteIops: 50 }]);
    },
  );

  it('reach a node that was away, and come back when the kernel has lost them', async () => {
    const { world, a, handle, kernel, modify, limits } = await setUp();
    await a.stage(handle);
    a.kill();
    expect((await modify({ maxReadIops: '10' })).unenforced).toMatch('Node a has not applied');
    await world.start('a', 'node');
    await pass(6000);
    expect(limits()).toEqual([{ maxReadIops: 10 }]);
    kernel.limits.clear();
    await pass(6000);
    expect(limits()).toEqual([{ maxReadIops: 10 }]);
  });

  it('reach a mount that had read the volume, and had no hold yet', async () => {
    const { a, hq, handle, limits } = await setUp();
    a.faults.note = async (effect) => {
      delete a.faults.note;
      await hq.controller.modifyVolume({ handle, parameters: { maxReadIops: '10' } });
      return effect();
    };
    await a.stage(handle);
    expect(limits()).toEqual([{ maxReadIops: 10 }]);
  });

  it('are reported for a mount that the first release made', async () => {
    const { world, a, hq, handle } = await setUp({ parameters: { maxReadIops: '10' } });
    await a.stage(handle);
    expect((await hq.controller.getVolume({ handle })).problem).toBeUndefined();
    const [store, signal] = [world.records.connect(async (_step, effect) => effect()), new AbortController().signal];
    const { key, value, revision } = await store.get('holds', 'id-data', signal);
    const older = { ...value, holders: [{ ...value.holders[0], readLimits: undefined }] };
    await store.put('holds', { key, value: older, tags: [], expected: revision }, signal);
    expect((await hq.controller.getVolume({ handle })).problem).toMatch('An older Hawser');
  });

  it('are reported while they cannot be enforced', async () => {
    const { a, hq, handle, kernel, modify } = await setUp();
    kernel.hasCgroup2 = false;
    await a.stage(handle);
    const problem = () => pass(6000).then(async () => (await hq.controller.getVolume({ handle })).problem);
    expect((await modify({ maxReadIops: '10' })).unenforced).toMatch('cgroup v2');
    expect(await problem()).toMatch('limits are not enforced');
    await modify({ maxReadIops: '0' });
    expect(await problem()).toBeUndefined();
  });

  it.each([
    [{ maxReadIops: '25' }, 'a multiple of 10'],
    [{ maxReadIops: 'many' }, 'whole number'],
    [{ maxReadBps: '100' }, '4Ki or more'],
    [{ maxRedIops: '10' }, 'nearest known one is "maxReadIops"'],
    [{ pool: 'other' }, '"pool" cannot change'],
    [{ encrypted: 'true' }, '"encrypted" cannot change'],
  ])('refuse %j', async (parameters, text) => {
    const { hq, modify } = await setUp();
    await expect(modify(parameters)).rejects.toMatchObject(refusal('InvalidArgument', text));
    await expect(hq.create('other', { mutableParameters: parameters })).rejects.toMatchObject(
      refusal('InvalidArgument', text),
    );
  });

  it('are refused for a volume that is a filesystem', async () => {
    const { modify } = await setUp({ parameters: { kind: 'filesystem' } });
    await expect(modify({ maxReadIops: '10' })).rejects.toMatchObject(refusal('InvalidArgument', 'for block volumes'));
  });
});

describe('trimming', () => {
  const DAY = 24 * 3600_000;

  it('runs where the filesystem is mounted, and nowhere else', async () => {
    const { a, hq, handle, trims } = await setUp();
    const trim = () => settled(hq.controller.trimVolume({ handle }));
    await expect(trim()).rejects.toMatchObject(refusal('Refused', 'Mount it first'));
    await a.stage(handle);
    expect(await trim()).toEqual({ bytes: 4096 });
    await a.unstage(handle);
    await a.stage(handle, { ...RWO, block: true });
    await expect(trim()).rejects.toMatchObject(refusal('Refused', 'raw block device'));
    expect(trims()).toBe(1);
  });

  it.each([
    [undefined, 2],
    ['daily', 14],
    ['2d', 7],
    ['never', 0],
  ])('on the schedule %s runs %i times in two weeks of daily restarts', async (trim, times) => {
    const { a, handle, trims } = await setUp({ parameters: trim ? { trim } : {} });
    for (let day = 0; day < 14; day += 1) {
      await a.stage(handle);
      jest.setSystemTime(Date.now() + DAY - 30_000);
      await pass(30_000);
      await a.unstage(handle);
    }
    expect(trims()).toBe(times);
  });
});
