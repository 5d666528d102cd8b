import { ApiServer } from './api-server.js';
import { Checker } from './checker.js';
import { Host } from './host.js';
import { Kubelet } from './kubelet.js';
import { Storage } from './storage.js';
import { Timeline } from './timeline.js';

/** Kubernetes takes this long to call a node NotReady, and schedules pods onto it until then. */
const NOT_READY_MS = 50_000;

/** A cluster of two to four nodes, with a StatefulSet of one pod per workload. */
export class World extends Timeline {
  readonly checker = new Checker();
  readonly notices = [];
  readonly workloads = [];
  readonly storage;
  readonly kubelets;
  readonly controllers;
  readonly comparisonMs;
  private pods = 0;

  constructor(seed, fences) {
    super(seed, new ApiServer());
    const { random } = this;
    this.storage = new Storage(this.checker, fences);
    this.comparisonMs = random.pick([0, 10_000, 60_000]);
    const nodes = ['a', 'b', 'c', 'd'].slice(0, random.pick([2, 2, 2, 3, 3, 4]));
    this.kubelets = nodes.map((node) => new Kubelet(this, new Host(this, node)));
    for (const node of nodes) this.api.write('Node', node, { tainted: false, outOfService: false });
    this.controllers = random.chance(0.7) ? [new Host(this, 'cp')] : this.hosts.slice(0, 2);
    this.api.watch(
      { collection: 'holds' },
      (_key, row) => row && this.checker.sawHold(row.value),
      () => true,
    );
  }

  get hosts() {
    return this.kubelets.map(({ host }) => host);
  }

  get holders() {
    return this.api.values('holds').flatMap(({ holders }) => holders);
  }

  async start() {
    const { random } = this;
    await Promise.all([
      ...this.hosts.map((host) => host.start('node')),
      ...this.controllers.map((host) => host.start('controller')),
    ]);
    const { controller } = this.controllers[0].processes.get('controller').engine;
    // The first has opted in. Another may have a volume that has not.
    const classes = [
      random.pick([['auto'], ['auto'], ['auto', 'auto']]),
      ...random.pick([[], [], [['auto']], [['auto', 'manual']]]),
    ];
    for (const [index, policies] of classes.entries()) {
      const volumes = [];
      for (const [at, failover] of policies.entries()) {
        const name = `data-${index}-${at}`;
        const { handle } = await controller.createVolume({
          name,
          usages: [{ mode: 'ReadWriteOnce' }],
          parameters: { failover },
        });
        volumes.push({ name, handle, driver: 'own', auto: failover === 'auto' });
      }
      this.workloads.push({ name: `db${index}`, namespace: 'shop', flex: random.chance(0.3), volumes });
    }
  }

  /** Once a second: containers write, and a workload that has no pod gets one. */
  tick() {
    for (const kubelet of this.kubelets) kubelet.write();
    for (const workload of this.api.down.on ? [] : this.workloads) {
      if (this.podOf(workload)) continue;
      const fit = this.kubelets.filter(({ host, renewedAt }) => {
        const node = this.api.get('Node', host.node)?.value;
        return node && !node.tainted && !node.outOfService && performance.now() - renewedAt < NOT_READY_MS;
      });
      if (fit.length === 0) continue;
      const uid = `${workload.name}-${++this.pods}`;
      const { node } = this.random.pick(fit).host;
      this.trace(`Pod ${uid} is scheduled to ${node}.`);
      this.api.write('Pod', uid, { ...workload, uid, uidOnNode: uid, node, terminating: false, pinned: false });
    }
  }

  podOf({ name }) {
    return this.api.values('Pod').find((pod) => pod.name === name);
  }

  protected afterRepair() {
    super.afterRepair();
    for (const kubelet of this.kubelets) kubelet.sync();
  }

  /** Why the cluster has not fully recovered yet, if it has not. */
  whyUnsettled() {
    // A stated limit: a fenced node's late "formatted" can meet its successor's interrupted mkfs. The volume, which never
    // had data, is then refused for good.
    const isUnusable = (disk) => disk.wasFormatted && disk.filesystem !== 'clean' && disk.labels.contents === 'used';
    if (this.faults === 0 && [...this.storage.disks.values()].some(isUnusable)) return undefined;
    const { holders } = this;
    const isOnRecord = ({ id }) => holders.some(({ client }) => client === id);
    const isIdle = ({ name }) => !(this.checker.progress.get(name)?.at >= performance.now() - 1000);
    return [
      this.faults > 0 && 'a fault lasts',
      this.workloads.some(isIdle) && 'a workload does not write',
      this.api.values('Node').some(({ tainted }) => tainted) && 'a node is tainted',
      holders.some(({ state }) => state !== 'held') && 'a fence is on record',
      holders.length !== this.workloads.flatMap(({ volumes }) => volumes).length && 'a hold is left over',
      !this.hosts.every(({ attached }) => [...attached.values()].every(isOnRecord)) && 'an attachment is left over',
    ].find(Boolean);
  }
}
