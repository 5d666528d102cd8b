import type { ReconcileContext } from '../volumes/context.js';

/** What the steps of a move work with. They also run where the volume controllers are switched off. */
export type MoveContext = Pick<ReconcileContext, 'engine' | 'client' | 'namespace'>;
