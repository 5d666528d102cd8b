import type { ProbeEndpoint } from '@hawser/sdk/engine';
import { sleep } from '@hawser/sdk/util';
import type { HeartbeatSource, Liveness } from './liveness.js';
import type { NodeState } from './orchestrator.js';
import { PROBE_MS, type Prober, type Reply, type Witness, agentOf } from './prober.js';
import { WITNESSES, hearWitnesses } from './witnesses.js';

/** The agent's heartbeat comes every 3 s. While the agent is away, there is only kubelet's, every 10 s. */
const LATE_MS = { agent: 3500, kubelet: 11_000 };

/** The last begins 3.3 s after the heartbeat was due: later than a link that drops for 2 s, and ARP's second after it. */
const ROUNDS = 5;

/** The pause between rounds once there is a result. */
const PAUSE_MS = 2000;

/** How often a healthy node is probed, to learn whether a firewall is in the way. */
const SURVEY_MS = 60_000;

interface ProbedNode {
  state?: NodeState;
  agent?: ProbeEndpoint;
  agentHeardAt?: number;
  /** Its agent takes this process's probes while it is healthy. Only then do a refusal and silence mean anything. */
  isOpen: boolean;
  failedSurveys: number;
  surveyAt: number;
  lateTimer?: NodeJS.Timeout;
  investigation?: AbortController;
}

/** Probes each node whose heartbeats are late, until the next one comes, and tells `Liveness` what it finds. */
export class ProbeScheduler {
  private readonly nodes = new Map<string, ProbedNode>();
  private isStopped = false;

  constructor(
    private readonly prober: Prober,
    private readonly liveness: Liveness,
    private readonly onUnreached: (node: string) => void,
  ) {}

  onNode(name: string, state: NodeState | undefined): void {
    this.update(name, { state });
  }

  onAgent(name: string, agent: ProbeEndpoint | undefined): void {
    this.update(name, { agent });
  }

  /** Call it for each new heartbeat, and for the first one that is seen, once the nodes are known. */
  onHeartbeat(name: string, source: HeartbeatSource): void {
    const node = this.nodes.get(name);
    if (!node || this.isStopped) return;
    this.callOff(node);
    const now = performance.now();
    if (source === 'agent') node.agentHeardAt = now;
    if (node.agentHeardAt === undefined) return;
    if (source === 'agent') void this.survey(node);
    node.lateTimer = setTimeout(
      () => {
        node.investigation = new AbortController();
        // It fails only by being called off.
        this.investigate(name, node, node.investigation.signal).catch(() => undefined);
      },
      now - node.agentHeardAt < LATE_MS.agent ? LATE_MS.agent : LATE_MS.kubelet,
    );
  }

  stop(): void {
    this.isStopped = true;
    for (const node of this.nodes.values()) this.callOff(node);
  }

  private update(name: string, change: Pick<ProbedNode, 'state' | 'agent'>): void {
    const node = this.nodes.get(name) ?? { isOpen: false, failedSurveys: 0, surveyAt: 0 };
    const before = placeOf(node);
    Object.assign(node, change);
    if (placeOf(node) !== before) Object.assign(node, { isOpen: false, surveyAt: 0 });
    this.nodes.set(name, node);
    if (node.state ?? node.agent) return;
    this.callOff(node);
    this.nodes.delete(name);
  }

  private async survey(node: ProbedNode): Promise<void> {
    const [agent, place] = [witnessOf(node), placeOf(node)];
    if (!agent || performance.now() < node.surveyAt) return;
    node.surveyAt = Infinity;
    const isOpen = (await this.prober.probe(agentOf(agent))) === 'connected';
    if (placeOf(node) !== place) return;
    node.failedSurveys = isOpen ? 0 : node.failedSurveys + 1;
    // One failure may be an agent that is still starting, or a node that was lost just after its heartbeat.
    if (node.failedSurveys !== 1) node.isOpen = isOpen;
    node.surveyAt = performance.now() + (isOpen ? SURVEY_MS : Math.min(1000 * 2 ** node.failedSurveys, SURVEY_MS));
  }

  private async investigate(name: string, node: ProbedNode, signal: AbortSignal): Promise<void> {
    const answers = (reply: Reply): boolean => reply === 'connected' || (reply === 'refused' && node.isOpen);
    let [rounds, since, needsWitnesses] = [0, 0, false];
    while (node.state?.address && !this.liveness.isBeyondProbes(name, performance.now())) {
      const began = performance.now();
      // An agent of the first release takes no probes, but its kubelet does.
      const target = { address: node.state.address, agentPort: node.agent?.port, kubeletPort: node.state.kubeletPort };
      // If this process's watch falls behind, every node is late. Witnesses are spared those that answer it directly.
      const [own, testimony] = await Promise.all([
        this.prober.probe(target),
        needsWitnesses ? hearWitnesses(this.prober, this.witnessesFor(name), target, signal) : undefined,
      ]);
      signal.throwIfAborted();
      needsWitnesses = !answers(own);
      // A witness that cannot reach the others may be refused by a firewall of its own.
      const heard = testimony?.replies.filter((reply) => testimony.isSound || reply === 'connected') ?? [];
      const hasAnswered = [own, ...heard].some(answers);
      rounds = hasAnswered || !node.isOpen || testimony?.isSound === false ? 0 : rounds + 1;
      if (rounds === 1) since = began;
      if (hasAnswered) this.liveness.probeAnswered(name, performance.now());
      else this.liveness.probeUnanswered(name, rounds >= ROUNDS ? since : undefined);
      if (rounds === ROUNDS) this.onUnreached(name);
      const isSettled = hasAnswered || !node.isOpen || rounds >= ROUNDS;
      await sleep(isSettled ? PAUSE_MS : Math.max(began + PROBE_MS - performance.now(), 0), signal);
    }
  }

  /** The nodes that were heard last, and so are least likely to have been lost along with this one. */
  private witnessesFor(suspect: string): Witness[] {
    const now = performance.now();
    // One pass and no sorting: when a zone is lost, each of its nodes asks this in each round.
    const best: { witness: Witness; silence: number }[] = [];
    for (const [name, node] of this.nodes) {
      if (name === suspect || !node.isOpen) continue;
      const silence = this.liveness.silenceOf(name, now);
      if (silence >= (best[WITNESSES - 1]?.silence ?? Infinity) || this.liveness.isOverdue(name, now)) continue;
      const witness = witnessOf(node);
      if (!witness) continue;
      best.splice(best.findLastIndex((other) => other.silence <= silence) + 1, 0, { witness, silence });
      best.splice(WITNESSES);
    }
    return best.map(({ witness }) => witness);
  }

  private callOff(node: ProbedNode): void {
    clearTimeout(node.lateTimer);
    node.investigation?.abort();
    node.investigation = undefined;
  }
}

function witnessOf({ state, agent }: ProbedNode): Witness | undefined {
  return agent && state?.address ? { ...agent, address: state.address } : undefined;
}

function placeOf({ state, agent }: ProbedNode): string {
  return [state?.address, agent?.port].join(' ');
}
