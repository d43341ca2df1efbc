echo 'They pass.'
