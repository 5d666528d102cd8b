import { Unavailable } from '@hawser/sdk';
import { together } from '../faults.js';
import { wait } from '../process.js';
import { resetConnections } from './network.js';

export const restart = (machine) => () => {
  machine.kill();
  return () => void machine.start();
};

const reboot = (machine) => () => {
  machine.reboot();
  return restart(machine)();
};

/** Each returns a function that begins the fault, which returns a function that repairs it. */
const FAULTS = {
  killed: (_world, machine) => restart(machine),
  rebooted: (_world, machine) => reboot(machine),
  paused: (_world, machine) => together(machine.process.paused),
  'cut off from the store': (_world, machine) => together(machine.cut),
  'behind with its watches': (_world, machine) => together(machine.process.deaf),
  'the store is down': ({ api }) => together(api.down),
  'connections reset': () => () => (resetConnections(), together()()),
};

export function injectOne(world, machine, ms, where = '') {
  const name = world.random.pick(Object.keys(FAULTS));
  world.inject(`${name} (${machine.node}) ${where}`, ms, FAULTS[name](world, machine));
}

/** The node is stopped and removed. Its pods may outlive that. Returns the function that brings it back, with its disks. */
export function leave(world, machine) {
  world.seen.add('a node left');
  const start = world.random.pick([restart, reboot])(machine)();
  const comeBack = machine.cut.begin();
  for (const collection of ['nodes', 'heartbeats']) world.api.write(collection, machine.node, undefined);
  return () => (comeBack(), start());
}

/** A task that a move has sent at any time, even an earlier move, comes again. Nobody waits for its answer. */
export function repeatTask(world) {
  const { api, random, sent } = world;
  if (sent.length === 0) return;
  const { key, value, tags } = random.pick(random.chance(0.5) ? sent.slice(-3) : sent);
  world.trace('FAULT: a task comes again.');
  api.write('tasks', `${key}-again`, value, tags);
  setTimeout(() => api.write('tasks', `${key}-again`, undefined), 5000);
}

/** Arranges for a fault just before or just after one of a process's next effects. */
export function armFault(world, machine, withinSteps, { longMs, mayLeave }) {
  const { random } = world;
  const ms = random.pick([random.between(100, 3000), longMs]);
  const fire = random.pick([
    ...Array(4).fill((where) => injectOne(world, machine, ms, where)),
    (where) => world.inject(`killed (${machine.node}) ${where}`, ms, restart(machine)),
    (where) => {
      world.inject(`an error (${machine.node}) ${where}`, 0, together());
      throw new Unavailable('The message was lost.');
    },
    // A request that is held up on its way takes effect long after its sender has given up.
    (where) => {
      world.inject(`held up (${machine.node}) ${where}`, ms, together());
      return wait(ms);
    },
    ...Array(mayLeave && machine.role === 'node' ? 8 : 0).fill((where) =>
      world.inject(`${machine.node} leaves ${where}`, longMs, () => leave(world, machine)),
    ),
  ]);
  const when = random.pick(['before', 'after']);
  const countdown = random.between(1, withinSteps);
  machine.process.armedFault = { countdown, when, fire: (step) => fire(`${when} "${step}"`) };
}
