import { type ProbeObstacles, findProbeObstacles, tcpProber } from '@hawser/kube-controllers/internal';
import type { Finding, Logger } from '@hawser/sdk';
import { readNodes } from '@hawser/sdk/engine';
import type { ResolvedOptions } from '../options.js';
import { openStore } from '../store.js';
import { type Problem, ok, warnings } from './findings.js';
import { readyNodeAddresses } from './kubernetes.js';

const CHECK = 'probes';
const NAMES_SHOWN = 5;

/** Whether a lost node would be told from a slow one within seconds. Run it where the controller runs. */
export async function checkProbes(options: ResolvedOptions, log: Logger, signal: AbortSignal): Promise<Finding[]> {
  const grace = options.failover?.graceSeconds;
  if (grace !== undefined)
    return [ok(CHECK, `They are off, since the grace period is set: ${grace} s of silence decide.`)];
  const { store, close } = await openStore(options, log);
  if (typeof store !== 'object') return [];
  const [agents, ready] = await Promise.all([readNodes(store, log, signal), readyNodeAddresses(signal)]).finally(close);
  const nodes = agents.flatMap(({ name, probe }) => (ready.has(name) ? { name, probe, address: ready.get(name) } : []));
  const ports = [...new Set(nodes.flatMap(({ probe }) => probe?.port ?? []))].join(', ');
  const problems = probeProblems(await findProbeObstacles(tcpProber, nodes, signal), ports);
  return warnings(CHECK, problems, `They get through to every ready node, of which there are ${nodes.length}.`);
}

function probeProblems({ unserved, unreached, isolated }: ProbeObstacles, ports: string): Problem[] {
  const problem = (nodes: readonly string[], what: string, remedy: string): Problem[] => {
    const more = nodes.length > NAMES_SHOWN ? ` and ${nodes.length - NAMES_SHOWN} more` : '';
    const detail = `${what} ${nodes.slice(0, NAMES_SHOWN).join(', ')}${more}, so failover may wait for 15 s of silence.`;
    return nodes.length > 0 ? [[detail, remedy]] : [];
  };
  return [
    ...problem(
      unserved,
      'The agent takes no probes on',
      'Upgrade it, and give it a --metrics-address with a fixed port. Its Node needs an InternalIP.',
    ),
    ...problem(
      unreached,
      'This controller cannot reach the agent on',
      `Let the controllers reach TCP port ${ports} of each node.`,
    ),
    ...problem(isolated, 'Other nodes cannot be probed from', `Let the nodes reach TCP port ${ports} of each other.`),
  ];
}
