import { wait } from '../process.js';
import { Timeline } from '../timeline.js';
import { Checker } from './checker.js';
import { Machine } from './machine.js';
import { forgetConnections } from './network.js';
import { LeasingStore } from './store.js';

export const on = (node) => [{ 'hawser.dev/node': node }];

/** Two nodes with a `node`-scope back end, and one or two controllers. */
export class World extends Timeline {
  readonly checker = new Checker(this);
  /** What has happened, so that a test can tell that its schedules get that far. */
  readonly seen = new Set();
  readonly users = [];
  /** Every task that a move has sent, to be delivered again. */
  readonly sent = [];
  readonly nodes;
  readonly controllers;
  readonly backend;
  /** How long a file takes to read or write. */
  readonly fileMs;
  /** What the storage does wrong, in a negative control. */
  readonly flaw;
  /** Its one fault is a kill, for which reads are no effects. */
  readonly onlyKills;
  /** How long all its faults last, added up. */
  faultMs = 0;
  /** The set-up is over. */
  isUnderWay = false;
  /** The node on which the orchestrator starts pods. */
  followed = 'a';
  onStorageChange;
  private waiting = [];

  constructor(seed, { backend, controllers, fileMs, flaw, onlyKills }) {
    const isEventful = (verb, collection) =>
      !['heartbeats', 'nodes'].includes(collection) && (!onlyKills || ['put', 'delete'].includes(verb));
    super(seed, new LeasingStore(isEventful));
    forgetConnections();
    Object.assign(this, { backend, fileMs, flaw, onlyKills });
    const machines = (names, role, net) => names.map((name, at) => new Machine(this, name, role, `127.0.${net}.${at}`));
    this.nodes = machines(['a', 'b'], 'node', 1);
    this.controllers = machines(['hq1', 'hq2'].slice(0, controllers), 'controller', 2);
    this.api.watch(
      { collection: 'tasks' },
      (_key, row) => row && this.saw(row),
      () => true,
    );
  }

  get machines() {
    return [...this.nodes, ...this.controllers];
  }

  get move() {
    return this.api.values('tasks').find(({ kind }) => kind === 'move');
  }

  /** Gives node a the volume `data`, with a snapshot of older files. */
  async start() {
    await Promise.all(this.machines.map((machine) => machine.start()));
    await wait(100);
    const usages = [{ mode: 'ReadWriteOnce' }];
    const volume = await this.ask((hq) => hq.createVolume({ name: 'data', usages, requisite: on('a') }));
    const disk = this.nodes[0].storage.disks.get('data');
    const older = (disk.files = { x: 1, y: 2, z: 3 });
    const snapshot = await this.ask((hq) => hq.createSnapshot({ name: 'older', volume: volume.handle }));
    disk.files = { w: 4, x: 5, y: 6 };
    this.checker.whole.set('data', [{ ...disk.files }]);
    return { volume, snapshot, older };
  }

  inject(what, ms, begin) {
    this.faultMs += ms;
    super.inject(what, ms, begin);
  }

  storageChanged() {
    this.checker.checkStorage();
    this.onStorageChange?.();
    this.wakeUsers();
  }

  wakeUsers() {
    for (const wake of this.waiting.splice(0)) wake();
  }

  /** Users try again just after the storage has changed, which is when a mount could slip through. */
  async nextChance() {
    await Promise.race([new Promise((wake) => this.waiting.push(wake)), wait(10_000)]);
    if (this.random.chance(0.5)) await wait(this.random.between(0, 200));
  }

  /** One call to any controller. */
  ask(work) {
    return this.random.pick(this.controllers).process.call(work, 'controller');
  }

  orchestratorFor(process) {
    return {
      check: async () => undefined,
      stopUsers: (_handle, signal) =>
        process.ask('stop the users', signal, () => this.users.forEach((user) => (user.isEvicted = true)), true),
      // As with any compare-and-swap, a request that is held up past its sender's term has no effect.
      follow: ({ node }, signal) =>
        process.ask(`follow to ${node}`, signal, () => void (signal.aborted || (this.followed = node))),
    };
  }

  private saw(row) {
    const { kind, state, work, problem = '' } = row.value;
    if (kind === 'work' && state === 'pending') this.trace(`TASK for ${row.value.node}: ${work.slice(0, 40)}`);
    if (kind === 'work' && state === 'pending' && work.includes('"attempt"')) this.sent.push(row);
    if (kind === 'work' || kind === 'job') return;
    this.trace(`RECORD ${kind} ${state} ${problem}`);
    this.seen.add(`${kind} ${state}`);
  }
}
