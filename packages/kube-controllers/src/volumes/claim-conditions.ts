import type { Claim } from '../kinds.js';

type ClaimCondition = NonNullable<NonNullable<Claim['status']>['conditions']>[number];

export function conditionOf({ status }: Claim, type: string): ClaimCondition | undefined {
  return status?.conditions?.find((condition) => condition.type === type);
}

/** The claim's conditions, with these in place of any that it has of the `owned` types. */
export function replacingConditions(
  claim: Claim,
  owned: readonly string[],
  conditions: readonly Pick<ClaimCondition, 'type' | 'reason' | 'message'>[],
): ClaimCondition[] {
  const others = claim.status?.conditions?.filter(({ type }) => !owned.includes(type)) ?? [];
  const own = conditions.map((condition) => ({
    ...condition,
    status: 'True',
    lastTransitionTime: conditionOf(claim, condition.type)?.lastTransitionTime ?? new Date().toISOString(),
  }));
  return [...others, ...own];
}
