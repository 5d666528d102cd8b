import type { NodeInfo } from '@hawser/sdk/engine';
import { Semaphore, withTimeout } from '@hawser/sdk/util';
import { type ProbeTarget, type Prober, type Witness } from './prober.js';
import { WITNESSES } from './witnesses.js';

const AT_ONCE = 128;

/** Longer than failover waits, so that a busy node is not taken for a firewall. */
const ASK_MS = 3000;

/** A node that Kubernetes calls ready. */
export interface ReadyNode extends Pick<NodeInfo, 'name' | 'probe'> {
  readonly addresses: readonly string[];
}

/** Where probes do not get through, by the names of nodes. */
export interface ProbeObstacles {
  /** Their agents take no probes. */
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
  const agents = nodes.flatMap(({ name, addresses, probe }) => (probe ? { name, addresses, ...probe } : []));
  const targetOf = ({ addresses, port }: Witness): ProbeTarget => ({ addresses, ports: [port] });
  const failing = async (
    all: typeof agents,
    passes: (agent: Witness, index: number) => Promise<boolean>,
  ): Promise<string[]> => {
    const results = await Promise.all(all.map((agent, index) => slots.run(signal, () => passes(agent, index))));
    return all.filter((_agent, index) => !results[index]).map(({ name }) => name);
  };

  const unreached = await failing(agents, async (agent) => (await prober.probe(targetOf(agent))) === 'connected');
  const open = agents.filter(({ name }) => !unreached.includes(name));
  const isolated = await failing(open, async (agent, index) => {
    const others = [...open.slice(index + 1), ...open.slice(0, index)].slice(0, WITNESSES);
    const asking = withTimeout(ASK_MS, signal, (limit) => prober.ask(agent, others.map(targetOf), limit));
    return (await asking.catch(() => undefined))?.every((reply) => reply === 'connected') ?? false;
  });
  return { unserved: nodes.filter(({ probe }) => !probe).map(({ name }) => name), unreached, isolated };
}
