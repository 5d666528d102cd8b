import { z } from 'zod';
import type { BackendTraits } from '../contracts/traits.js';
import { type Backend, NoPools } from './define.js';

const schema: z.ZodType<BackendTraits> = z.lazy(() =>
  z.strictObject({
    sizeStep: z
      .int()
      .positive()
      .multipleOf(2 ** 20)
      .optional(),
    assignedIds: z.boolean().optional(),
    snapshotsGoWithVolume: z.boolean().optional(),
    volumesPerNode: z.int().positive().optional(),
    unknownCapacity: z.boolean().optional(),
    labels: z.enum(['volume', 'store']).optional(),
    credentials: z.enum(['everywhere', 'controller']).optional(),
    connectors: z.array(z.enum(['iscsi', 'nvme', 'disk'])).optional(),
  }),
);

/** What is wrong with a back end's traits, to follow its name in a sentence. */
export function traitsProblem({ traits, scope, inventory, capacity }: Backend): string | undefined {
  if (traits === undefined) return undefined;
  const [issue] = schema.safeParse(traits).error?.issues ?? [];
  if (issue) return `has a mistake at "${['traits', ...issue.path].join('.')}": ${issue.message}`;
  if (scope !== 'cluster' && (traits.unknownCapacity || traits.credentials === 'controller'))
    return `needs the scope "cluster" for its trait "${traits.unknownCapacity ? 'unknownCapacity' : 'credentials'}"`;
  if (inventory !== NoPools) return undefined;
  if (scope !== 'cluster') return 'needs an "inventory", by which volumes are placed on nodes';
  return capacity || traits.unknownCapacity
    ? undefined
    : 'needs an "inventory", a "capacity" or the trait "unknownCapacity"';
}
