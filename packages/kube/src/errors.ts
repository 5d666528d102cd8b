import {
  AlreadyExists,
  HawserError,
  InvalidArgument,
  NotFound,
  PermissionDenied,
  Refused,
  Unavailable,
  z,
} from '@hawser/sdk';

/** The object has changed since it was read. Read it again, and decide again. */
export class Conflict extends HawserError {
  constructor(message: string) {
    super('Unavailable', message);
    this.name = 'Conflict';
  }
}

/** The API server no longer has the version that a watch or a paged list wanted to continue from. */
export class Expired extends Unavailable {}

/** The statuses with which the API server says that the request itself is wrong. */
const REJECTIONS = [400, 405, 406, 413, 415, 422];

const statusSchema = z.object({
  reason: z.string().optional(),
  message: z.string(),
  details: z.object({ name: z.string().optional() }).optional(),
});

/** Turns a failed request's response into a typed error. A proxy or the API server's router may answer in plain text. */
export function errorOf(action: string, code: number, body: unknown): HawserError {
  const status = statusSchema.safeParse(body).data;
  const why = status?.message ?? (typeof body === 'string' ? body.trim().slice(0, 200) : '');
  const message = `Kubernetes would not ${action}: ${why.replace(/\.$/, '') || `status ${code}`}.`;
  switch (code) {
    case 401:
      return new PermissionDenied(`${message} Check the kubeconfig or the service account's token.`);
    case 403:
      return new PermissionDenied(message);
    case 404:
      // The kind itself may be missing, which must never be taken for "there is no such object".
      return status?.details?.name === undefined
        ? new Refused(`${message} If it is a custom resource, install its definition.`)
        : new NotFound(message);
    case 409:
      return status?.reason === 'AlreadyExists' ? new AlreadyExists(message) : new Conflict(message);
    case 410:
      return new Expired(message);
    default:
      // A proxy's time-out or redirect does not mean that the request is wrong. It may even have taken effect.
      return REJECTIONS.includes(code) ? new InvalidArgument(message) : new Unavailable(message);
  }
}
