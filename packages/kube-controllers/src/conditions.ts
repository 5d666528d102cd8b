import type { KubeObject } from '@hawser/kube';

/** Whether a condition is true, and why. */
export interface ConditionState {
  readonly ok: boolean;
  /** One word in UpperCamelCase. */
  readonly reason: string;
  readonly message: string;
}

export interface Condition {
  type: string;
  status: 'True' | 'False';
  reason: string;
  message: string;
  observedGeneration?: number;
  lastTransitionTime: string;
}

type Conditioned = KubeObject & { status?: { conditions?: Condition[] } };

const MAX_MESSAGE = 2000;

/** The object's conditions with these states in them. Equal states give an equal list, so callers can skip the write. */
export function withConditions(object: Conditioned, states: Readonly<Record<string, ConditionState>>): Condition[] {
  const conditions = new Map(object.status?.conditions?.map((condition) => [condition.type, condition]));
  for (const [type, { ok, reason, message }] of Object.entries(states)) {
    const status = ok ? 'True' : 'False';
    const earlier = conditions.get(type);
    conditions.set(type, {
      type,
      status,
      reason,
      message: message.slice(0, MAX_MESSAGE),
      observedGeneration: object.metadata?.generation,
      lastTransitionTime: earlier?.status === status ? earlier.lastTransitionTime : new Date().toISOString(),
    });
  }
  return [...conditions.values()];
}

export function isReady(object: { status?: { conditions?: { type: string; status: string }[] } }): boolean {
  return object.status?.conditions?.some(({ type, status }) => type === 'Ready' && status === 'True') ?? false;
}
