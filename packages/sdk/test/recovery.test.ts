import { describe, expect, it } from '@jest/globals';
import { PermissionDenied, Unavailable } from '../src/index.js';
import { pass, refusal, twoNodes, useVirtualClock } from './rig/world.js';

useVirtualClock();

describe('after the state file was lost, an unstage that attaches a volume only to find where it is', () => {
  async function setUp() {
    const { world, a, handle, disk } = await twoNodes();
    a.kill();
    Object.assign(world.host('a'), { reused: true }).journal.clear();
    return { world, handle, disk, a: await world.start('a'), left: () => [disk.clients.size, world.holders().length] };
  }

  it('keeps its hold if it gets no answer, and detaches when it is repeated', async () => {
    const { a, handle, left } = await setUp();
    a.faults.attach = (effect) => Promise.resolve(effect()).then(() => Promise.reject(new Unavailable('No answer.')));
    await expect(a.unstage(handle)).rejects.toMatchObject(refusal('Unavailable'));
    await pass(11_000);
    expect(left()).toEqual([1, 1]);
    delete a.faults.attach;
    await a.unstage(handle);
    expect(left()).toEqual([0, 0]);
  });

  it('is undone by the next process if it is killed', async () => {
    const { world, a, handle, left } = await setUp();
    a.faults.attach = (effect) => Promise.resolve(effect()).then(a.kill);
    void a.unstage(handle);
    await pass(100);
    expect(left()).toEqual([1, 1]);
    await world.start('a');
    await pass(11_000);
    expect(left()).toEqual([0, 0]);
  });

  it('leaves no hold if the attach is refused', async () => {
    const { a, handle, left } = await setUp();
    a.faults.attach = () => Promise.reject(new PermissionDenied('No key.'));
    await a.unstage(handle);
    expect(left()).toEqual([0, 0]);
  });
});
