import { InvalidArgument, z } from '@hawser/sdk';
import type { DriverOptions } from './options.js';

const text = z.string().optional();
const number = z.number().optional();

function having(method: string, expected: string): z.ZodType {
  return z.custom((value) => typeof Reflect.get(Object(value), method) === 'function', `expected ${expected}`);
}

const schemaOf = (): z.ZodType =>
  z.strictObject({
    backend: z.custom(
      (value) => 'contract' in Object(value),
      "expected a back end's default export, or what loadBackend() resolves to",
    ),
    config: z.record(z.string(), z.unknown()).optional(),
    dataDir: text,
    node: text,
    role: z.enum(['all', 'controller', 'node']).optional(),
    log: having('info', 'a Logger, such as createLogger("debug")').optional(),
    replacements: z.array(z.unknown()).optional(),
    endpoint: text,
    driverName: text,
    takeOver: z.array(z.string()).optional(),
    store: z.union([z.string(), having('watch', 'a Store')], 'expected an address or a Store').optional(),
    namespace: text,
    etcdTls: z.strictObject({ caFile: text, certFile: text, keyFile: text }).optional(),
    transferAddress: text,
    keyProviders: z
      .custom((value) => ['string', 'function'].includes(typeof value), "expected a file's path or a function")
      .optional(),
    kubeletDir: text,
    flexDir: text,
    flexInline: z.enum(['allow', 'refuse']).optional(),
    frontEnds: z.array(z.enum(['csi', 'flex'])).optional(),
    kubernetes: z.boolean().optional(),
    failover: z.strictObject({ graceSeconds: number, comparisonSeconds: number }).optional(),
    volumeControllers: z
      .preprocess(
        (value) => (value === false ? undefined : value),
        z
          .strictObject({
            namespace: text,
            storageBackend: text,
            recycler: z
              .strictObject({ image: text, templateFile: text, minimumSeconds: number, secondsPerGib: number })
              .optional(),
          })
          .optional(),
      )
      .optional(),
    metricsAddress: text,
    manageProcess: z.boolean().optional(),
  } satisfies Record<keyof DriverOptions, z.ZodType>);

/** The caller may be plain JavaScript, where a misspelt option would be ignored without a word. */
export function checkOptions(options: DriverOptions): void {
  // The schema is used once, so it is neither kept nor compiled.
  const [issue] = schemaOf().safeParse(options, { jitless: true }).error?.issues ?? [];
  if (!issue) return;
  const what = issue.path.length > 0 ? `option "${issue.path.join('.')}" is` : 'options are';
  throw new InvalidArgument(`The driver's ${what} wrong: ${issue.message.replace(/^Invalid (input|option): /, '')}.`);
}
