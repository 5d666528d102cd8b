import type { NodeInfo } from '@hawser/sdk/engine';
import { Semaphore, withTimeout } from '@hawser/sdk/util';
import { type Prober, type Witness, agentOf } from './prober.js';
import { WITNESSES } from './witnesses.js';

const AT_ONCE = 128;

/** Longer than failover waits, so that a busy node is not taken for a firewall. */
const ASK_MS = 3000;

/** A node that Kubernetes calls ready. */
export interface ReadyNode extends Pick<NodeInfo, 'name' | 'probe'> {
  readonly address: string | undefined;
}

/** Where probes do not get through, by the names of nodes. */
export interface ProbeObstacles {
  /** Their agents take no probes, or they have no address. */
  readonly unserved: string[];
  /** This process cannot reach their agents. */
  readonly unreached: string[];
  /** Each cannot reach some of the others. */
  readonly isolated: string[];
}

/** Tries the probes that a failover would need: from here to each node, and from each node to a few others. */
export async function findProbeObstacles(
  prober: Prober,
  nodes: readonly ReadyNode[],
  signal: AbortSignal,
): Promise<ProbeObstacles> {
  const slots = new Semaphore(AT_ONCE);
  const agents = nodes.flatMap(({ name, address, probe }) => (probe && address ? { name, address, ...probe } : []));
  const failing = async (
    all: typeof agents,
    passes: (agent: Witness, index: number) => Promise<boolean>,
  ): Promise<string[]> => {
    const results = await Promise.all(all.map((agent, index) => slots.run(signal, () => passes(agent, index))));
    return all.filter((_agent, index) => !results[index]).map(({ name }) => name);
  };

  const unreached = await failing(agents, async (agent) => (await prober.probe(agentOf(agent))) === 'connected');
  const open = agents.filter(({ name }) => !unreached.includes(name));
  const isolated = await failing(open, async (agent, index) => {
    const others = [...open.slice(index + 1), ...open.slice(0, index)].slice(0, WITNESSES);
    const asking = withTimeout(ASK_MS, signal, (limit) => prober.ask(agent, others.map(agentOf), limit));
    return (await asking.catch(() => undefined))?.every((reply) => reply === 'connected') ?? false;
  });
  return {
    unserved: nodes.filter(({ probe, address }) => !probe || !address).map(({ name }) => name),
    unreached,
    isolated,
  };
}
