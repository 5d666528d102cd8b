import { onVirtualClock } from '../clock.js';
import { wait } from '../process.js';
import { Random } from '../random.js';
import { armFault, injectOne, repeatTask, restart } from './faults.js';
import { STORIES, insist, settle } from './stories.js';
import { World } from './world.js';

const LIST_MS = 15_000;

/** The time for which the record of a move outlasts it, and a little more. */
const FORGOTTEN_MS = 11 * 60_000;

const HUNG_MS = 25 * 60_000;

async function keepListing(world) {
  for (; world.isUnderWay; await wait(world.random.between(100, LIST_MS))) {
    // Nothing is listed and then goes back to being filled, so it is enough to look when the answer has come.
    await world
      .ask((hq) => hq.listVolumes())
      .then(
        (volumes) => world.checker.checkListed(volumes),
        () => undefined,
      );
  }
}

/** With no fault left, each volume must be whole, in one place, usable there, and all that is left. */
async function checkEnd(world, homes, snapshot) {
  const { checker } = world;
  world.isUnderWay = false;
  for (const { process } of world.machines) process.armedFault = undefined;
  let using = world.users.length;
  for (const user of world.users) void user.stop().then(() => (using -= 1));
  world.wakeUsers();
  const obstacles = () => [
    world.faults > 0 && 'a fault',
    using > 0 && 'a user',
    ...checker.leftovers(homes, [snapshot]),
  ];
  await settle(world, () => obstacles().filter(Boolean));
  checker.checkStorage();
  const listed = await insist(world, (hq) => hq.listVolumes());
  if (listed.length !== Object.keys(homes).length) checker.fail(`${listed.length} volumes are listed.`);
  await insist(world, (hq) => hq.getSnapshot(snapshot));
  for (const { handle, name } of listed) {
    const { node } = await insist(world, (hq) => hq.getVolume({ handle }));
    if (node !== homes[name]) checker.fail(`${name} is said to be on ${node}.`);
    await world.nodes
      .find((one) => one.node === node)
      .process.call((mounts) => mounts.mount({ handle, path: `/end/${name}` }));
  }
}

function play(seed, kind, settings, planFor) {
  return onVirtualClock(async () => {
    const world = new World(seed, settings);
    const run = async () => {
      const made = await world.start();
      const { disturb, waitsForRecord, ...plan } = planFor(world);
      const begin = () => {
        const isFirst = !world.isUnderWay;
        world.isUnderWay = true;
        if (isFirst && !world.onlyKills) void keepListing(world);
        disturb();
      };
      await checkEnd(world, await STORIES[kind](world, made, { ...plan, disturb: begin }), made.snapshot);
      if (waitsForRecord) await wait(FORGOTTEN_MS);
      if (waitsForRecord && world.move) world.checker.fail('The record of the move stays.');
    };
    const hang = wait(HUNG_MS).then(() => world.checker.fail('A call never returned.'));
    await Promise.race([run().catch((error) => world.checker.fail(error.message)), hang]);
    const violations = [...world.checker.violations];
    return { kind: `${kind}, ${settings.backend}`, violations, reasons: world.seen, history: () => world.describe() };
  });
}

const MIX = ['move', 'export', 'move', 'import', 'move', 'copy', 'move', 'rollback', 'move', 'loss'];

/** Faults of every kind overlap. If it is `broken`, the storage does not keep one of its promises. */
export function simulateTransfer(seed, broken) {
  const random = new Random(-seed);
  const settings = {
    backend: random.pick(['plain', 'native']),
    controllers: random.between(1, 2),
    fileMs: random.pick([10, 300, 1500]),
    flaw: broken ? random.pick(['drops marks', 'skips changes']) : undefined,
  };
  return play(seed, MIX[seed % MIX.length], settings, (world) => {
    const limits = { longMs: random.pick([5000, 20_000, 20_000, 50_000, 90_000]), mayLeave: random.chance(0.25) };
    const later = (work) =>
      setTimeout(() => world.isUnderWay && work(), random.between(0, random.pick([2000, 20_000])));
    return {
      disturb() {
        for (const machine of world.machines) if (random.chance(0.5)) armFault(world, machine, 110, limits);
        const victim = () =>
          (random.chance(0.5) && world.api.leaderOf('transfers')?.host) || random.pick(world.machines);
        if (random.chance(0.3)) later(() => injectOne(world, victim(), random.between(100, limits.longMs)));
        for (let left = random.pick([0, 0, 6]); left > 0; left--) later(() => repeatTask(world));
      },
      moves: random.between(1, 3),
      // To cancel a switch to a node that has left is to say that it will not come back.
      cancels: () =>
        !limits.mayLeave && random.chance(0.4) ? random.between(0, 1000 + 6 * settings.fileMs) : undefined,
      isPatient: random.chance(0.5),
      waitsForRecord: seed % 100 === 0,
    };
  });
}

const CASES = [
  ...['move', 'rollback'].map((kind) => [kind, 'native']),
  ...['move', 'export', 'import', 'copy', 'rollback'].map((kind) => [kind, 'plain']),
];

/** A prime, so that a few seeds are spread over all points, and enough of them reach each. */
const STRIDE = 1009;

const effectsOf = new Map();

/** The same schedule each time, in which whichever process has that effect is killed just before or just after it. */
async function killAt([kind, backend], effect, when) {
  const armedFault = { countdown: effect, when, fire: undefined };
  const outcome = await play(1, kind, { backend, controllers: 1, fileMs: 10, onlyKills: true }, (world) => {
    armedFault.fire = (step, { host }) => world.inject(`killed (${host.node}) ${when} "${step}"`, 1000, restart(host));
    const disturb = () => world.machines.forEach(({ process }) => (process.armedFault = armedFault));
    return { disturb, isPatient: true };
  });
  return { ...outcome, effects: effect - armedFault.countdown };
}

export async function killAtPoint(seed) {
  const [one, turn] = [CASES[seed % CASES.length], Math.floor((seed - 1) / CASES.length)];
  if (!effectsOf.has(one)) effectsOf.set(one, (await killAt(one, 0)).effects);
  const points = 2 * effectsOf.get(one);
  const point = (turn * STRIDE) % points;
  const outcome = await killAt(one, 1 + Math.floor(point / 2), point % 2 ? 'after' : 'before');
  if (turn === points - 1) outcome.reasons.add(`every point of ${outcome.kind}`);
  return outcome;
}
