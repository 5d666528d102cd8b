import { Unavailable, z } from '@hawser/sdk';

// The API server checks an object against its kind's schema. These only reject an empty response or a proxy's page.

const version = z.string().min(1);

export const OBJECT: z.ZodType = z.object({ metadata: z.object({ name: z.string(), resourceVersion: version }) });

export const PAGE: z.ZodType = z.object({ items: z.array(OBJECT), metadata: z.object({ resourceVersion: version }) });

/** In this form, the API server writes an empty list as `null`. */
export const METADATA_PAGE: z.ZodType = PAGE.or(
  z.object({
    kind: z.literal('PartialObjectMetadataList'),
    items: z.null(),
    metadata: z.object({ resourceVersion: version }),
  }),
);

export const DELETION: z.ZodType = OBJECT.or(z.object({ kind: z.literal('Status'), status: z.literal('Success') }));

export const VERSION: z.ZodType = z.object({ gitVersion: version });

export function checkResponse(action: string, shape: z.ZodType, response: unknown): void {
  const { error } = shape.safeParse(response);
  if (!error) return;
  throw new Unavailable(
    `Kubernetes was asked to ${action}, and the answer is empty or is not an API server's. Check any proxy in between.`,
    { cause: error },
  );
}
