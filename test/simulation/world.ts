import { ApiServer } from './api-server.js';
import { Checker } from './checker.js';
import { Host } from './host.js';
import { Kubelet } from './kubelet.js';
import { AGENT_PORT, KUBELET_PORT, Network } from './network.js';
import { Replica } from './replica.js';
import { Storage } from './storage.js';
import { Timeline } from './timeline.js';

/** Kubernetes takes this long to call a node unreachable, and schedules pods onto it until then. */
export const UNREACHABLE_MS = 50_000;

/** A cluster of two to four nodes, with a StatefulSet of one pod per workload. */
export class World extends Timeline {
  readonly checker = new Checker();
  readonly notices = [];
  readonly workloads = [];
  readonly network = new Network(this);
  readonly servers = [new Replica(this), new Replica(this)];
  /** `--failover-grace`, which switches the probes off. */
  readonly explicitGraceMs;
  readonly storage;
  readonly kubelets;
  readonly controllers;
  readonly comparisonMs;
  private pods = 0;

  /** `broken` names the part that only pretends to work: `fences`, `probes` or `witnesses`. */
  constructor(
    seed,
    readonly broken,
  ) {
    super(seed, new ApiServer());
    const { random } = this;
    this.storage = new Storage(this.checker, broken !== 'fences');
    this.comparisonMs = random.pick([0, 10_000, 60_000]);
    const nodes = ['a', 'b', 'c', 'd'].slice(0, random.pick([2, 2, 2, 3, 3, 4]));
    this.kubelets = nodes.map((node) => new Kubelet(this, new Host(this, node)));
    for (const node of nodes) this.api.write('Node', node, this.newNode(node));
    this.controllers = random.chance(0.7) ? [new Host(this, 'cp')] : this.hosts.slice(0, 2);
    if (random.chance(0.15)) this.explicitGraceMs = random.pick([12_000, 15_000, 20_000]);
    else if (random.chance(0.2)) this.raiseFirewalls(random.chance(0.5) ? nodes : [random.pick(nodes)]);
    this.api.watch(
      { collection: 'holds' },
      (_key, row) => row && this.checker.sawHold(row.value),
      () => true,
    );
  }

  get hosts() {
    return this.kubelets.map(({ host }) => host);
  }

  get machines() {
    return [...new Set([...this.hosts, ...this.controllers])];
  }

  get holders() {
    return this.api.values('holds').flatMap(({ holders }) => holders);
  }

  /** Whether probes are on, and no firewall is in their way. */
  get isOpen() {
    return !this.explicitGraceMs && this.network.firewalls.size === 0;
  }

  newNode(node) {
    return { tainted: false, outOfService: false, unreachable: false, address: node, kubeletPort: KUBELET_PORT };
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

  /** Once a second: containers write, Kubernetes judges the nodes, and a workload that has no pod gets one. */
  tick() {
    for (const kubelet of this.kubelets) kubelet.write();
    if (this.api.down.on) return;
    for (const { host, renewedAt } of this.kubelets) {
      const node = this.api.get('Node', host.node)?.value;
      const unreachable = performance.now() - renewedAt >= UNREACHABLE_MS;
      if (node?.unreachable !== !unreachable) continue;
      this.trace(`Kubernetes calls ${host.node} ${unreachable ? 'unreachable' : 'ready'}.`);
      this.api.write('Node', host.node, { ...node, unreachable });
    }
    for (const workload of this.workloads) {
      if (this.podOf(workload)) continue;
      const fit = this.kubelets.filter(({ host }) => {
        const node = this.api.get('Node', host.node)?.value;
        return node && !node.tainted && !node.outOfService && !node.unreachable;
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

  private raiseFirewalls(nodes) {
    const ports = this.random.pick([[AGENT_PORT], [AGENT_PORT, KUBELET_PORT]]);
    const reply = this.random.pick(['silent', 'refused']);
    this.trace(`A firewall makes ports ${ports.join()} of ${nodes.join()} ${reply}.`);
    for (const node of nodes) this.network.firewalls.set(node, { ports, reply });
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
