import { z } from 'zod';

// With the trait `credentials: 'controller'`, a node asks the leading controller for whatever needs them. The requests
// travel through the store, so they are a stored format.

export const SERVICE = 'node-requests';

const text = z.string();

/** A node gets no more than its mounts need: it can clear a blank mark, and not set one. */
export const requestSchema = z.lazy(() =>
  z.discriminatedUnion('method', [
    z.object({ method: z.enum(['get', 'grant', 'withdraw']), node: text, ref: text }),
    z.object({ method: z.literal('list'), node: text }),
    z.object({ method: z.literal('resolve'), node: text, name: text, attributes: z.record(text, text) }),
    z.object({
      method: z.literal('label'),
      node: text,
      ref: text,
      labels: z.union([z.strictObject({ contents: z.literal('used') }), z.strictObject({ formatting: text })]),
    }),
    z.object({ method: z.literal('unfence'), node: text, ref: text, client: text, hold: text }),
  ]),
);

export type NodeRequest = z.infer<typeof requestSchema>;
