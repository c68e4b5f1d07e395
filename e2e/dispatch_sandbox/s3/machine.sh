# The S3 store's machine. Run by boot.sh; it ends when MinIO does.

# shellcheck disable=SC1091
. exported/s3.env
export MINIO_ROOT_USER=$AWS_ACCESS_KEY_ID MINIO_ROOT_PASSWORD=$AWS_SECRET_ACCESS_KEY MINIO_SITE_REGION=$AWS_REGION
export MINIO_BROWSER=off MINIO_UPDATE=off MINIO_CALLHOME_ENABLE=off

daemon minio "$MINIO" server --quiet --address="${AWS_ENDPOINT_URL#http://}" /run/state/s3/data

supervise
