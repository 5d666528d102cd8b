import { Unavailable } from '@hawser/sdk';
import { wait } from './process.js';

export const together =
  (...outages) =>
  () => {
    const ends = outages.map((outage) => outage.begin());
    return () => ends.forEach((end) => end());
  };

export const restart = (host, role) => () => {
  host.processes.get(role).kill();
  return () => void host.start(role);
};

/** Changes a Node as an administrator would, and changes it back. */
const edit =
  (world, { node }, change) =>
  () => {
    const { api } = world;
    const now = () => api.get('Node', node)?.value ?? world.newNode(node);
    api.write('Node', node, change && { ...now(), ...change });
    return () => api.write('Node', node, { ...now(), outOfService: false });
  };

/** Cuts most routes between machines, each direction on its own, and spares those in `kept`. */
function partitions({ machines, network, random }, kept = []) {
  const routes = machines.flatMap((from) =>
    machines.filter((to) => to !== from).map((to) => network.partition(from, to)),
  );
  return routes.filter((route) => !kept.includes(route) && random.chance(0.7));
}

export const cutLink = ({ cut }) => together(cut.api, cut.storage, cut.peers);

/** Nobody reaches the node. Each returns a function that begins the fault, which returns a function that repairs it. */
export const LOSSES = {
  'link cut': (_world, { host }) => cutLink(host),
  'cut off from all but the storage': (_world, { host }) => together(host.cut.api, host.cut.peers),
  frozen: (_world, { host }) => together(host.frozen),
  rebooted: (_world, kubelet) => () => {
    const { host } = kubelet;
    const thaw = host.frozen.begin();
    host.powerOff();
    kubelet.powerOff();
    return () => {
      thaw();
      for (const role of host.processes.keys()) void host.start(role);
    };
  },
};

export const NODE_FAULTS = {
  ...LOSSES,
  'cut off from the API server': (_world, { host }) => together(host.cut.api),
  'cut off from the API server, amid one-way partitions': (world, { host }) =>
    together(host.cut.api, ...partitions(world)),
};

/** None of these, alone, is a reason to move anything. */
export const FALSE_ALARMS = {
  'agent restarted': (_world, { host }) => restart(host, 'node'),
  'agent paused': (_world, { host }) => together(host.processes.get('node').paused),
  'kubelet restarted': (_world, kubelet) => together(kubelet.down),
  'controller restarted': (world) => restart(world.random.pick(world.controllers), 'controller'),
  'controller paused': (world) => together(world.random.pick(world.controllers).processes.get('controller').paused),
  'API server down': ({ api }) => together(api.down),
  'monitor down': ({ storage }) => together(storage.monitorDown),
  'one-way partitions': (world) => together(...partitions(world)),
  'most nodes cut off': ({ hosts }) =>
    together(...hosts.slice(0, Math.floor(hosts.length / 2) + 1).map(({ cut }) => cut.api)),
};

/** These silence a node that is up. Only probes tell them from a loss. */
export const SILENCES = {
  'cut off from the API server': NODE_FAULTS['cut off from the API server'],
  saturated: (_world, { host }) => together(host.saturated),
  'agent and kubelet stopped':
    (_world, { host, down }) =>
    () => {
      const repairs = [down.begin(), restart(host, 'node')()];
      return () => repairs.forEach((repair) => repair());
    },
  'an API server dies':
    ({ random, servers }) =>
    () =>
      random.pick(servers).stop('dies'),
  'an API server is paused':
    ({ random, servers }) =>
    () =>
      random.pick(servers).stop('is paused'),
};

/** A node loses the API server, and most routes between machines are cut, but somebody still reaches it. */
export const PARTITIONS = {
  'only one witness is sure to reach it': (world, { host }) => {
    const { controllers, hosts, network, random } = world;
    const witness = random.pick(hosts.filter((other) => other !== host));
    const kept = [network.partition(witness, host), ...controllers.map((from) => network.partition(from, witness))];
    return together(host.cut.api, ...partitions(world, kept));
  },
  'only the controllers are sure to reach it': (world, { host }) => {
    const kept = world.controllers.map((from) => world.network.partition(from, host));
    return together(host.cut.api, ...partitions(world, kept));
  },
};

/** What administrators do. They may be wrong about a node being down. */
export const INTERVENTIONS = {
  'out of service': (world, { host }) => edit(world, host, { outOfService: true }),
  'Node deleted': (world, { host }) => edit(world, host, undefined),
  'pod force-deleted': (world) => deleting(world, () => undefined),
  'pod deleted': (world) => deleting(world, (pod) => ({ ...pod, terminating: true })),
};

function deleting(world, change) {
  return () => {
    const pod = world.podOf(world.random.pick(world.workloads));
    if (pod) world.api.write('Pod', pod.uid, change(pod));
    return () => undefined;
  };
}

export function injectOne(world, table, kubelet, ms) {
  const name = world.random.pick(Object.keys(table));
  world.inject(`${name} (${kubelet.host.node})`, ms, table[name](world, kubelet));
}

/** Arranges for a fault just before or just after one of a process's next steps. */
export function armFault(world, host, role, withinSteps) {
  const { random } = world;
  const process = host.processes.get(role);
  const kubelet = world.kubelets.find((candidate) => candidate.host === host);
  const longMs = random.between(17_000, 30_000);
  const faults = [
    (where) => world.inject(`${process.name} killed ${where}`, random.between(100, 5000), restart(host, role)),
    (where) => world.inject(`${process.name} paused ${where}`, longMs, together(process.paused)),
    (where) => {
      world.trace(`FAULT: ${process.name} gets an error ${where}.`);
      throw new Unavailable('The message was lost.');
    },
    // A request that is held up on its way takes effect long after its sender has given up.
    (where) => {
      world.inject(`${process.name} held up ${where}`, longMs, together());
      return wait(longMs);
    },
    ...(kubelet && role === 'node' ? Array(3).fill(() => injectOne(world, NODE_FAULTS, kubelet, longMs)) : []),
  ];
  const [when, fire] = [random.pick(['before', 'after']), random.pick(faults)];
  process.armedFault = { countdown: random.between(1, withinSteps), when, fire: (step) => fire(`${when} "${step}"`) };
}
