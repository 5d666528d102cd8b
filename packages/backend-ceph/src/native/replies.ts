import { HawserError, messageOf, z } from '@hawser/sdk';

/** A string, which is skipped, or a float that is not finite, which Ceph 18 prints as C does. */
const STRING_OR_NOT_FINITE = /"(?:[^"\\]|\\.)*"|-?\b(?:inf|nan)\b/g;

/** Reads the JSON that one of Ceph's commands printed. A number that is not finite becomes `null`. */
export function parseReply<T>(stdout: string, schema: z.ZodType<T>, command: string): T {
  try {
    const json = stdout.replace(STRING_OR_NOT_FINITE, (found) => (found.startsWith('"') ? found : 'null'));
    return schema.parse(JSON.parse(json));
  } catch (cause) {
    const message = `Ceph's answer to \`ceph ${command}\` cannot be understood (${reasonOf(cause)}). Check \`ceph status\`.`;
    throw new HawserError('Internal', message, { cause });
  }
}

/** Why some JSON was refused, on one line. */
export function reasonOf(error: unknown): string {
  return error instanceof z.ZodError ? z.prettifyError(error).replace(/\s+/g, ' ') : messageOf(error);
}
