import { parseRecyclerTemplate } from '@hawser/kube-controllers/internal';
import { messageOf, parseSettings, z } from '@hawser/sdk';
import { parse } from 'yaml';

/** A ConfigMap holds only text, so lists and maps are written in it as YAML. */
function yaml<T>(schema: z.ZodType<T>): z.ZodType<T> {
  return z.preprocess((text) => (typeof text === 'string' ? (parse(text) as unknown) : text), schema);
}

const folder = z.string().regex(/^(\/[\w@+-][\w.@+-]*)+$/, 'it must be an absolute path, with no slash at its end');
const word = z.string().regex(/^\S+$/, 'it must be one word');
const seconds = z.int().min(0).max(86_400);

const quantity = z.coerce.string().regex(/^\d+(\.\d+)?(m|[kMGT]|[KMGT]i)?$/, 'it is not a quantity');
const amounts = z.record(z.string(), quantity).optional();
const resources = yaml(z.strictObject({ requests: amounts, limits: amounts }));

const tolerations = yaml(
  z.array(
    z.strictObject({
      key: z.string().optional(),
      operator: z.enum(['Exists', 'Equal']).optional(),
      value: z.string().optional(),
      effect: z.enum(['NoSchedule', 'PreferNoSchedule', 'NoExecute']).optional(),
      tolerationSeconds: z.int().optional(),
    }),
  ),
);

const schema = z.object({
  image: word,
  imagePullPolicy: z.enum(['Always', 'IfNotPresent', 'Never']).default('IfNotPresent'),
  imagePullSecrets: yaml(z.array(word)).default([]),
  kubeletDir: folder.default('/var/lib/kubelet'),
  flexDir: folder.default('/usr/libexec/kubernetes/kubelet-plugins/volume/exec'),
  dataDir: folder.default('/var/lib/hawser'),
  modulesDir: folder.or(z.literal('none')).default('/lib/modules'),
  logLevel: z.enum(['debug', 'info', 'warn', 'error']).default('info'),

  nodeTolerations: tolerations.default([{ operator: 'Exists' }]),
  nodePriorityClass: word.default('system-node-critical'),
  nodeResources: resources.default({ requests: { cpu: '50m', memory: '128Mi' } }),
  updateStrategy: z.enum(['RollingUpdate', 'OnDelete']).default('RollingUpdate'),
  maxUnavailable: z
    .int()
    .min(1)
    .or(z.string().regex(/^([1-9]\d?|100)%$/))
    .default(1),

  controllerReplicas: z.int().min(1).max(9).default(2),
  controllerUser: z.int().min(1).or(z.literal('none')).default(65534),
  controllerTolerations: tolerations.default([]),
  controllerPriorityClass: word.default('system-cluster-critical'),
  controllerResources: resources.default({ requests: { cpu: '100m', memory: '300Mi' } }),

  compareHoldsEvery: seconds.optional(),
  failoverGrace: seconds.min(12).optional(),

  workNamespace: word.optional(),
  recyclerMinimumSeconds: seconds.min(1).optional(),
  recyclerSecondsPerGib: seconds.optional(),
  recyclerTemplate: z
    .string()
    .superRefine((text, context) => {
      try {
        parseRecyclerTemplate(text);
      } catch (error) {
        context.addIssue(messageOf(error));
      }
    })
    .optional(),
});

/** The chart's schema lists these too. */
export const SETTING_NAMES: readonly string[] = Object.keys(schema.shape);

export type Settings = z.infer<typeof schema>;

export type Environment = Readonly<Record<string, string | undefined>>;

/** The ConfigMap overrides the environment (`HAWSER_KUBELET_DIR` for `kubeletDir`), which overrides the defaults. */
export function readSettings(configMap: Readonly<Record<string, string>>, environment: Environment): Settings {
  const given = new Set(Object.keys(configMap).map((key) => key.toLowerCase()));
  const inherited = SETTING_NAMES.flatMap((key) => {
    const value = environment[`HAWSER_${key.replace(/[A-Z]/g, '_$&').toUpperCase()}`];
    return value && !given.has(key.toLowerCase()) ? [[key, value] as const] : [];
  });
  return parseSettings(schema, { ...Object.fromEntries(inherited), ...configMap }, 'operator setting');
}
