import { isDeepStrictEqual } from 'node:util';

const markOf = ({ labels: { transfer = 'none' } }) => transfer.split('.')[0];
const isMountable = (disk) => ['none', 'moving'].includes(markOf(disk));

/** Looks at the storage and the store themselves, and takes no engine's word. */
export class Checker {
  readonly violations = new Set();
  /** By a volume's name, what it may hold if it is whole. A write changes the first. */
  readonly whole = new Map();

  constructor(private readonly world) {}

  fail(violation) {
    if (!this.violations.has(violation)) this.world.trace(`VIOLATION: ${violation}`);
    this.violations.add(violation);
  }

  /** Runs after every change to the storage. */
  checkStorage() {
    for (const name of this.whole.keys()) {
      const mountable = this.copiesOf(name).filter(({ disk }) => isMountable(disk));
      if (mountable.length > 1) this.fail(`${name} has two mountable copies.`);
      for (const { disk, node } of mountable) this.checkWhole(disk, `can be mounted on ${node}`);
    }
  }

  checkWhole({ ref, files }, how) {
    if (this.whole.get(ref)?.some((allowed) => isDeepStrictEqual(allowed, files))) return;
    this.fail(`${ref} ${how}, and lacks acknowledged writes.`);
  }

  checkListed(volumes) {
    for (const { name, problem } of volumes) {
      const copies = this.copiesOf(name);
      if (!this.whole.has(name)) this.fail('A temporary volume was listed.');
      else if (volumes.filter((other) => other.name === name).length > 1) this.fail(`${name} was listed twice.`);
      else if (!problem && copies.some(({ disk }) => markOf(disk) === 'filling'))
        this.fail(`${name} was listed before it was whole.`);
    }
  }

  copiesOf(name) {
    return this.world.nodes.flatMap(({ node, storage }) =>
      storage.disks.has(name) ? [{ node, disk: storage.disks.get(name) }] : [],
    );
  }

  /** Whatever is there besides the volumes in `homes`, each on its node, and the snapshots that were asked for. */
  leftovers(homes, snapshots) {
    const { api, nodes, onlyKills } = this.world;
    const isPlaced = ({ name, node, volume, snapshot }) =>
      volume
        ? homes[name] === node
        : nodes.find((one) => one.node === node).storage.snapshots.has(snapshot && refOf(snapshot));
    const refOf = ({ handle }) => handle.split(':').at(-1);
    const onNodes = nodes.flatMap(({ node, mounts, storage }) => [
      ...[...storage.disks.values()].flatMap((disk) => [
        homes[disk.ref] !== node && 'a copy',
        markOf(disk) !== 'none' && `the mark ${markOf(disk)}`,
      ]),
      [...storage.snapshots.keys()].some((ref) => !snapshots.map(refOf).includes(ref)) && 'a snapshot',
      storage.marks.size > 0 && "a round's mark",
      mounts.size > 0 && 'a mount',
    ]);
    // Answered tasks and jobs expire by themselves. A leader that was paused may yet write its job after the move's end.
    const isOpen = ({ kind, state, job }) =>
      kind === 'work'
        ? state === 'pending'
        : kind === 'job'
          ? onlyKills && job.kind === 'move'
          : !['done', 'failed', 'cancelled'].includes(state);
    return [
      ...onNodes,
      ...Object.keys(homes).map((name) => this.copiesOf(name).length === 0 && `no copy of ${name}`),
      snapshots.some((one) => nodes.filter(({ storage }) => storage.snapshots.has(refOf(one))).length !== 1) &&
        'a snapshot on both nodes or on none',
      api.values('holds').some(({ holders }) => holders.length > 0) && 'a hold',
      !api.values('placements').every(isPlaced) && 'a wrong placement',
      ...api.values('tasks').map((task) => isOpen(task) && `a record of the kind ${task.kind}`),
    ].filter(Boolean);
  }
}
