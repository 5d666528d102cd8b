const STATUS = {
  invalid: 400,
  unauthorized: 401,
  missing: 404,
  unknown: 404,
  taken: 409,
  busy: 409,
  limit: 409,
  failed: 500,
};

/** What the API answers instead of a result. `missing` is for an object, and `unknown` for a path or a job. */
export class Fault extends Error {
  constructor(
    readonly code: keyof typeof STATUS,
    message: string,
  ) {
    super(message);
  }

  get status(): number {
    return STATUS[this.code];
  }
}
