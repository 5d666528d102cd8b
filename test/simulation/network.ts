import { Unavailable } from '@hawser/sdk';
import { abortable } from '@hawser/sdk/util';
import { PROBE_MS } from '../../packages/kube-controllers/src/failover/prober.js';
import { Outage, wait } from './process.js';

export const AGENT_PORT = 9810;
export const KUBELET_PORT = 10_250;

/** Linux repeats a SYN after this long. */
const RETRANSMIT_MS = 1000;

/** What probes travel over. A machine's address is its name. */
export class Network {
  /** By address: the ports that a firewall closes to other machines, and the reply that those get. */
  readonly firewalls = new Map();
  private readonly partitions = new Map();

  constructor(private readonly world) {}

  /** While it is on, `from` cannot connect to `to`. The other direction has its own. */
  partition(from, to) {
    const route = from.node + to.node;
    if (!this.partitions.has(route)) this.partitions.set(route, new Outage());
    return this.partitions.get(route);
  }

  proberFor(process) {
    return {
      probe: (target) => this.probe(process, target),
      ask: (witness, targets, signal) => abortable(this.ask(process, witness, targets), signal),
    };
  }

  private async probe(process, { address, agentPort, kubeletPort }) {
    const replies = [agentPort, kubeletPort].map((port) => port && this.handshake(process.host, address, port));
    const reply = replies.includes('connected') ? 'connected' : (replies[0] ?? 'silent');
    await wait(reply !== 'connected' && replies.includes('silent') ? PROBE_MS : 1);
    await process.scheduled();
    return reply;
  }

  private async ask(process, { address, port }, targets) {
    const connect = () => this.handshake(process.host, address, port);
    if (connect() === 'silent') await wait(RETRANSMIT_MS);
    if (connect() !== 'connected') return this.fail(connect());
    const agent = this.kubeletAt(address).host.processes.get('node');
    await agent.scheduled();
    const replies = await Promise.all(targets.map((target) => this.probe(agent, target)));
    if (connect() === 'silent') return this.fail('silent');
    await process.scheduled();
    return this.world.broken === 'witnesses' ? replies.with(0, 'silent') : replies;
  }

  /** Silence lasts until the caller gives up. */
  private fail(reply) {
    return reply === 'silent' ? new Promise(() => undefined) : Promise.reject(new Unavailable('Connection refused.'));
  }

  /** The kernel answers, however busy or paused the process that listens is. */
  private handshake(from, address, port) {
    const kubelet = this.kubeletAt(address);
    const to = kubelet.host;
    if (this.world.broken === 'probes') return 'silent';
    if (from !== to) {
      if (from.cut.peers.on || this.partitions.get(from.node + address)?.on) return 'silent';
      const firewall = this.firewalls.get(address);
      if (firewall?.ports.includes(port)) return firewall.reply;
      if (to.cut.peers.on || to.frozen.on) return 'silent';
    }
    const listens = port === KUBELET_PORT ? !kubelet.down.on : !to.processes.get('node').dead;
    return listens ? 'connected' : 'refused';
  }

  private kubeletAt(address) {
    return this.world.kubelets.find(({ host }) => host.node === address);
  }
}
