// What users ask for, and what must have come of it. Each story returns the node that must have each volume in the end.
import { PassThrough, Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { wait } from '../process.js';
import { leave } from './faults.js';
import { User } from './user.js';
import { on } from './world.js';

/** Beyond a dead process's records being swept, and beyond any step's time limit. */
const SETTLED_WITHIN_MS = 6 * 60_000;

/** A move is given up only once it has been failing for this long. */
const GIVE_UP_MS = 60_000;

const usages = [{ mode: 'ReadWriteOnce' }];

/** Waits until `obstacles` gives none. Those that stay are violations. */
export async function settle(world, obstacles) {
  for (let limit = performance.now() + SETTLED_WITHIN_MS; ; await wait(500)) {
    const found = await obstacles();
    if (found.length === 0) return;
    if (world.checker.violations.size > 0) throw new Error('The schedule was ended.');
    if (world.faults > 0) limit = performance.now() + SETTLED_WITHIN_MS;
    if (performance.now() > limit) throw new Error(`It never settled: ${found.join(', ')}.`);
  }
}

export async function insist(world, work) {
  let result;
  await settle(world, () =>
    world.ask(work).then(
      (answer) => ((result = answer), []),
      (error) => wait(1000).then(() => [error.message]),
    ),
  );
  return result;
}

const awaitEnd = (world) =>
  settle(world, () =>
    ['done', 'failed', 'cancelled'].includes(world.move.state) ? [] : [`the move is ${world.move.state}`],
  );

async function moveTo(world, { handle }, from, node, { disturb, cancelMs }) {
  const [before, began] = [world.move?.id, performance.now()];
  disturb();
  await insist(world, async (hq) => world.move?.id !== before || hq.moveVolume({ handle, node }));
  let isCancelled = false;
  if (cancelMs !== undefined) {
    await wait(cancelMs);
    const cancel = (hq) => hq.cancelMove({ handle }).then(() => (isCancelled = true));
    await insist(world, (hq) => cancel(hq).catch((error) => error.code === 'Refused' || Promise.reject(error)));
  }
  await awaitEnd(world);
  const { state, problem } = world.move;
  const hadReason = performance.now() - began > GIVE_UP_MS && world.faultMs > GIVE_UP_MS / 3;
  if (state === 'failed' && !hadReason) world.checker.fail(`The move failed: ${problem}`);
  if (state === (isCancelled ? 'done' : 'cancelled'))
    world.checker.fail(`The move is ${state}, against its user's will.`);
  return state === 'done' ? node : from;
}

async function move(world, { volume }, { disturb, moves = 1, cancels = () => undefined }) {
  world.users.push(...world.nodes.map((machine) => new User(world, machine, volume, true)));
  await wait(1000);
  let home = 'a';
  for (let left = moves; left > 0; left--)
    home = await moveTo(world, volume, home, home === 'a' ? 'b' : 'a', { disturb, cancelMs: cancels() });
  await settle(world, () => (world.followed === home ? [] : [`the pods are sent to ${world.followed}`]));
  return { data: home };
}

async function exported(hq, { handle }) {
  const output = new PassThrough();
  const bytes = buffer(output);
  await hq.exportVolume({ origin: { kind: 'volume', handle } }, output).finally(() => output.end());
  return bytes;
}

/** Calls once, and then again until it succeeds. A patient user first leaves the sweeping to the keeper. */
async function attempt(world, { disturb, isPatient }, work) {
  disturb();
  const [first] = await Promise.allSettled([world.ask(work)]);
  if (first.status === 'fulfilled') return first.value;
  const isOpen = () => world.api.values('tasks').some(({ kind }) => kind === 'scratch');
  if (isPatient) await settle(world, () => (isOpen() ? ['a record of the kind scratch'] : []));
  return insist(world, work);
}

/** The volume `copy` is to be made on node b, where a user tries to mount it all along. */
async function expectCopy(world) {
  const copy = await world.ask((hq) => hq.createVolume({ name: 'copy', usages, requisite: on('b') }));
  await world.ask((hq) => hq.deleteVolume(copy));
  world.checker.whole.set('copy', world.checker.whole.get('data'));
  world.users.push(new User(world, world.nodes[1], copy, false));
}

/** The destination leaves at about the time of the switch. It comes back, or else its user cancels the move. */
async function loss(world, { volume }) {
  const { checker, random } = world;
  const [source, destination] = world.nodes;
  const [mark, isForGood] = [random.pick(['arrived', 'arrived', 'none']), random.chance(0.5)];
  const state = mark === 'none' ? 'activating' : random.pick(['finishing', 'activating']);
  const markOfCopy = () => destination.storage.disks.get('data')?.labels.transfer.split('.')[0];
  world.users.push(new User(world, source, volume, true));
  const lost = new Promise((resolve) => {
    const look = () => {
      if (world.seen.has('a node left') || world.move?.state !== state || markOfCopy() !== mark) return;
      resolve(leave(world, destination));
    };
    world.onStorageChange = look;
    world.api.watch({ collection: 'tasks', tag: 'transfer' }, look, () => true);
  });
  await insist(world, (hq) => hq.moveVolume({ handle: volume.handle, node: 'b' }));
  const comeBack = await lost;
  await wait(90_000);
  if (isForGood) {
    // From now on, only what can still be reached counts.
    world.nodes.pop();
    await insist(world, (hq) => hq.cancelMove(volume));
  } else world.inject('b is still away', 0, () => comeBack);
  await awaitEnd(world);
  const expected = state === 'finishing' ? 'failed' : isForGood ? 'cancelled' : 'done';
  if (world.move.state !== expected) checker.fail(`The move is ${world.move.state}, and not ${expected}.`);
  return { data: expected === 'done' ? 'b' : 'a' };
}

export const STORIES = {
  move,
  loss,

  async export(world, { volume }, plan) {
    const archive = await attempt(world, plan, (hq) => exported(hq, volume));
    if (!archive.includes('hawser.sha256')) world.checker.fail('An export that succeeded has no checksum.');
    return { data: 'a' };
  },

  async import(world, { volume }, plan) {
    const archive = await world.ask((hq) => exported(hq, volume));
    await expectCopy(world);
    const request = { name: 'copy', requisite: on('b') };
    // The answer to an earlier attempt may have been lost.
    const unlessDone = (error) => /copy exists\./.test(error.message) || Promise.reject(error);
    await attempt(world, plan, (hq) => hq.importVolume(request, Readable.from([archive])).catch(unlessDone));
    return { data: 'a', copy: 'b' };
  },

  async copy(world, { volume: { handle } }, plan) {
    await expectCopy(world);
    const request = { name: 'copy', usages, requisite: on('b'), origin: { kind: 'volume', handle } };
    await attempt(world, plan, (hq) => hq.createVolume(request));
    return { data: 'a', copy: 'b' };
  },

  async rollback(world, { volume, snapshot, older }, plan) {
    const { whole } = world.checker;
    whole.get('data').push(older);
    world.users.push(new User(world, world.nodes[0], volume, false));
    await attempt(world, plan, (hq) => hq.rollBackVolume({ handle: volume.handle, snapshot: snapshot.handle }));
    whole.set('data', [older]);
    return { data: 'a' };
  },
};
